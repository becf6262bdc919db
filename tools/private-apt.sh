# shellcheck shell=bash
# Sourced by scripts that download Debian packages without touching the machine's own.

# usage: create_apt_state DIRECTORY <SETTINGS
# Creates an empty apt state, and DIRECTORY/conf with SETTINGS appended, for `apt-get -c`.
create_apt_state() {
    mkdir -p "$1"/{lists,cache/archives}/partial
    : >"$1/status"
    # A clean-up hook, as container images have, would empty the machine's own cache.
    cat >"$1/conf" <<CONF
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Sandbox::User "$(id -un)";
Dir::State::Lists "$1/lists";
Dir::State::status "$1/status";
Dir::Cache "$1/cache";
Debug::NoLocking "true";
CONF
    cat >>"$1/conf"
}
