#!/bin/sh
# Write .env beside the compose file: new passwords, and the folder of pictures to mount.
set -eu

fail() {
    echo "$1" >&2
    exit 1
}

# The letter first keeps Kibana from reading a password of digits as a number.
secret() {
    printf 'q%s' "$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
}

[ $# -eq 1 ] && [ -d "$1" ] || fail "Name your folder of pictures: $0 FOLDER"
pictures=$(CDPATH='' cd -- "$1" && pwd)
settings=$(dirname -- "$0")/.env
[ ! -e "$settings" ] || fail "$settings exists and holds the cluster's passwords. Edit PICTURES in it to change the folder."

umask 077
cat > "$settings" <<END
COMPOSE_PROFILES=cpu
PICTURES="$(printf '%s' "$pictures" | sed 's/[\\"$]/\\&/g')"
USER_ID=$(id -u)
ELASTIC_PASSWORD=$(secret)
KIBANA_PASSWORD=$(secret)
KIBANA_KEY=$(secret)
END
echo "Wrote $settings. Log in as elastic, with its ELASTIC_PASSWORD."
