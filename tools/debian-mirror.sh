#!/bin/bash
# Prints the URL of the Debian mirror that this machine's apt uses.
set -euo pipefail
# shellcheck disable=SC2016 # apt expands the field.
apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep .
