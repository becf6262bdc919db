//! GStreamer's Digest authentication, with a rate limit on wrong passwords.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use gstreamer::glib;
use gstreamer::glib::translate::ToGlibPtr;
use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;
use gstreamer_rtsp_server::prelude::*;
use gstreamer_rtsp_server::subclass::prelude::*;
use gstreamer_rtsp_server::{
    RTSP_AUTH_CHECK_MEDIA_FACTORY_ACCESS, RTSP_AUTH_CHECK_URL, RTSP_PERM_MEDIA_FACTORY_ACCESS,
    RTSP_PERM_MEDIA_FACTORY_CONSTRUCT, RTSP_TOKEN_MEDIA_FACTORY_ROLE, RTSPAuth, RTSPContext,
    RTSPMediaFactory, RTSPServer, RTSPToken, ffi, gst,
};

use super::connection::Connections;
use crate::access::{Account, Credentials, LoginOutcome, Role};

/// The field of a token that says whether its user is the administrator.
const ADMIN_FIELD: &str = "is-admin";
const ROLE: &str = "viewer";

pub(super) fn require_authentication(
    credentials: &Credentials,
    connections: &Connections,
    server: &RTSPServer,
    factories: &[&RTSPMediaFactory],
) {
    let auth = glib::Object::new::<RtspAuth>();
    auth.imp().state.get_or_init(|| State {
        credentials: credentials.clone(),
        connections: connections.clone(),
        factory: factories[0].clone(),
    });
    auth.set_supported_methods(RTSPAuthMethod::Digest);
    auth.set_realm(Some(Credentials::REALM));
    for Account { role, user, password } in credentials.list_accounts() {
        let token = RTSPToken::builder().field(RTSP_TOKEN_MEDIA_FACTORY_ROLE, ROLE);
        auth.add_digest(user, password, &token.field(ADMIN_FIELD, role == Role::Admin).build());
    }
    server.set_auth(Some(&auth));
    let role = gst::Structure::builder(ROLE)
        .field(RTSP_PERM_MEDIA_FACTORY_ACCESS, true)
        .field(RTSP_PERM_MEDIA_FACTORY_CONSTRUCT, true);
    let role = role.build();
    factories.iter().for_each(|factory| factory.add_role_from_structure(&role));
}

glib::wrapper! {
    pub struct RtspAuth(ObjectSubclass<RtspAuthImp>) @extends RTSPAuth;
}

#[derive(Default)]
pub struct RtspAuthImp {
    state: OnceLock<State>,
}

struct State {
    credentials: Credentials,
    connections: Connections,
    /// Any one, since all have the same permissions.
    factory: RTSPMediaFactory,
}

#[glib::object_subclass]
impl ObjectSubclass for RtspAuthImp {
    const NAME: &str = "PisightRtspLogin";
    type Type = RtspAuth;
    type ParentType = RTSPAuth;
}

impl ObjectImpl for RtspAuthImp {}

impl RTSPAuthImpl for RtspAuthImp {
    /// GStreamer asks for the password only when a request looks up the media factory, so a session
    /// id alone would be enough for PLAY, PAUSE and TEARDOWN on another connection.
    fn check(&self, context: &RTSPContext, check: &glib::GString) -> bool {
        let Some(State { connections, factory, .. }) = self.state.get() else { return false };
        let connection = context.client().and_then(|client| connections.find_connection(client));
        let is_authenticated = connection.is_some_and(|it| it.is_authenticated.load(Relaxed));
        if check != RTSP_AUTH_CHECK_URL || context.session().is_none() || is_authenticated {
            return self.parent_check(context, check);
        }
        let raw_context: *mut ffi::GstRTSPContext = context.to_glib_none().0;
        // SAFETY: the context belongs to the request that this thread handles, and only borrows its
        // factory. `factory` outlives the check, after which the field is restored.
        unsafe {
            let previous = (&raw mut (*raw_context).factory).replace(factory.as_ptr());
            let is_allowed =
                self.parent_check(context, &RTSP_AUTH_CHECK_MEDIA_FACTORY_ACCESS.into());
            (*raw_context).factory = previous;
            is_allowed
        }
    }

    fn authenticate(&self, context: &RTSPContext) -> bool {
        // GStreamer would try every set of credentials in a request, however many.
        let credential_count =
            context.request().map(|request| request.parse_auth_credentials().len());
        let (Some(1), Some(client), Some(State { credentials, connections, .. })) =
            (credential_count, context.client(), self.state.get())
        else {
            return false;
        };
        let Some(connection) = connections.find_connection(client) else { return false };
        connection.is_authenticated.store(false, Relaxed);
        let attempt =
            credentials.begin_login(connection.peer, connection.is_admin.swap(false, Relaxed));
        let check = || self.parent_authenticate(context).then(|| context.token()).flatten();
        // Sleeping delays only this client, which has a thread of its own.
        loop {
            match attempt.check_password(check) {
                LoginOutcome::Accepted(token) => {
                    connection.is_admin.store(token.is_allowed(ADMIN_FIELD), Relaxed);
                    connection.is_authenticated.store(true, Relaxed);
                    connection.slot.set_protected(true);
                    return true;
                }
                LoginOutcome::RetryAfter(delay) if connection.sleep_while_open(delay) => {}
                LoginOutcome::RetryAfter(_) | LoginOutcome::TimedOut => return false,
                LoginOutcome::Rejected => {
                    drop(attempt);
                    connection.sleep_while_open(Credentials::PENALTY);
                    return false;
                }
            }
        }
    }
}
