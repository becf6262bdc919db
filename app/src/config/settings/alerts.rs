//! The settings of alerts.

use anyhow::Context;

use crate::config::setting::{Arity, Flag, Group, push, set_some};

pub const ALERTS: Group = Group::new(&[
    Flag::new("ntfy", "Send phone notifications to this ntfy topic's URL; may be repeated")
        .value("URL", |config, value| {
            push(&mut config.alerts.ntfy.urls, Ok(value.origin.attach(value.parse()?)))
        })
        .with_arity(Arity::List),
    Flag::new("ntfy-token-file", "A file that holds the access token of each --ntfy, in order")
        .value("FILE", |config, value| {
            push(&mut config.alerts.ntfy.token_files, Ok(value.origin.attach(value.to_path()?)))
        })
        .with_arity(Arity::List),
    Flag::new("webhook", "Post each line of --events to this URL as JSON; may be repeated")
        .value("URL", |config, value| {
            push(&mut config.alerts.webhook.urls, Ok(value.origin.attach(value.parse()?)))
        })
        .with_arity(Arity::List),
    Flag::new(
        "webhook-token-file",
        "A file that holds the bearer token of each --webhook, in order",
    )
    .value("FILE", |config, value| {
        push(&mut config.alerts.webhook.token_files, Ok(value.origin.attach(value.to_path()?)))
    })
    .with_arity(Arity::List),
    Flag::new("alert-classes", "Alert only for these classes [default: all that raise events]")
        .value("CLASS,...", |config, value| {
            push(&mut config.alerts.classes, Ok(value.origin.attach(value.parse()?)))
        })
        .with_arity(Arity::CommaList),
    Flag::new("alert-zone", "Alert only when an object enters this zone; may be repeated")
        .value("NAME", |config, value| {
            push(&mut config.alerts.zones, Ok(value.origin.attach(value.parse()?)))
        })
        .with_arity(Arity::List),
    Flag::new(
        "alert-cooldown",
        "The minimum time between a camera's alerts for one class [default: 1m for --ntfy, 0s \
         for --webhook]",
    )
    .value("DURATION", |config, value| {
        set_some(&mut config.alerts.cooldown, value.to_duration(0..=86_400))
    }),
])
.with_heading("Alerts");

/// Those that apply only to live cameras.
pub const LIVE_ALERTS: Group = Group::new(&[
    Flag::new(
        "alert-schedule",
        "Arm alerts only in this weekly period of local time, such as \"mon-fri 22:00-06:30\"; \
         may be repeated",
    )
    .value("[DAYS] [START-END]", |config, value| {
        push(&mut config.alerts.schedule.periods, value.parse())
    })
    .with_arity(Arity::List),
    Flag::new("web-url", "The web page's URL in notifications [default: from --web]").value(
        "URL",
        |config, value| {
            let url = url::Url::parse(value.to_text()?).ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
            let expected = "expected a URL such as https://camera.example.org, with no password";
            config
                .servers
                .allowed_hosts
                .extend(url.iter().flat_map(|url| url.domain()).map(String::from));
            set_some(&mut config.alerts.web_url, url.context(expected))
        },
    ),
])
.with_heading("Alerts");

pub const TEST_ALERT: Group =
    Group::new(&[Flag::new("test-alert", "Send a test alert to each --ntfy and --webhook")
        .switch(|config| &mut config.alerts.sends_test)])
    .with_heading("Alerts");
