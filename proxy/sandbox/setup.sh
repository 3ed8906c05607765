#!/bin/sh
# Enrols this computer with coatcheck. It holds the agent's key, and no real secret.
# Run it as root: sh SCRIPT [--root DIR] [--no-check | --check | --undo]
set -eu
umask 022
PATH=$PATH:/usr/sbin:/sbin

action=install root='' folder='' certificates='' variables='' logins='' proxy='' probe=''
# @settings@

begin='# begin coatcheck' end='# end coatcheck'
bundles='/etc/ssl/certs/ca-certificates.crt /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
/etc/ca-certificates/extracted/tls-ca-bundle.pem /var/lib/ca-certificates/ca-bundle.pem'
anchors='/usr/local/share/ca-certificates /etc/pki/ca-trust/source/anchors
/etc/ca-certificates/trust-source/anchors /etc/pki/trust/anchors'
shared_files='/etc/environment /etc/bash.bashrc /etc/bashrc /etc/zsh/zshenv /etc/zshenv'
failed=0

say() { printf '%-5s %s\n' "$1" "$2"; }
fail() { say FAIL "$1" && failed=1; }
die() { printf 'coatcheck setup: %s\n' "$1" >&2 && exit 1; }
have() { command -v "$1" >/dev/null; }
lines() { printf '%s\n' "$1"; }

# An image's absolute links lead out of it, to the machine that prepares it.
inside() (
    while [ ! -e "$1" ] && [ ! -L "$1" ]; do set -- "$(dirname "$1")"; done
    case $(readlink -f "$1")/ in "$root"/*) ;; *) exit 1 ;; esac
)

exists() { [ -e "$root$1" ] && inside "$root$1"; }
is_own_file() { [ -f "$1" ] && inside "$1"; }

# Notes what is ours, for the undoing.
note() { lines "$1" >>"$root$folder/installed"; }

make_folder() {
    [ ! -d "$root$1" ] || return 0
    make_folder "$(dirname "$1")"
    mkdir "$root$1"
    note "$1"
}

# put PATH [MODE] < CONTENT
put() {
    inside "$root$1" || die "$root$1 leads out of $root"
    make_folder "$(dirname "$1")"
    note "$1"
    cat >"$root$folder/new"
    chmod "${2:-644}" "$root$folder/new"
    mv -f "$root$folder/new" "$root$1"
    if [ -z "$root" ] && have restorecon; then restorecon "$1"; fi
}

add_block() {
    [ -z "$(tail -c 1 "$root$1")" ] || echo >>"$root$1"
    { lines "$begin" && cat && lines "$end"; } >>"$root$1"
}

# An editor may have changed the white space around the marks.
remove_block() {
    first="^[[:space:]]*${begin}[[:space:]]*\$" last="^[[:space:]]*${end}[[:space:]]*\$"
    if exists "$1" && grep -q "$first" "$root$1"; then
        sed -n "/$first/,/$last/p" "$root$1" | tail -n 1 | grep -q "$last" ||
            die "$root$1 has lost its line '$end'"
        sed "/$first/,/$last/d" "$root$1" >"$root$folder/new"
        cat "$root$folder/new" >"$root$1"
    fi
}

refresh_system() {
    [ -z "$root" ] || return 0
    if have update-ca-trust; then
        update-ca-trust
    elif have update-ca-certificates; then
        update-ca-certificates >/dev/null
    fi || fail "the system's store could not be updated"
}

reload_services() {
    if [ -z "$root" ] && [ -d /run/systemd/system ]; then
        systemctl daemon-reexec || fail 'systemd did not reload'
    fi
}

java_stores() {
    for path in "$root"/etc/ssl/certs/java/cacerts "$root"/etc/pki/java/cacerts \
        "$root"/usr/lib/jvm/*/lib/security/cacerts "$root"/usr/lib/jvm/*/jre/lib/security/cacerts \
        "$root"/opt/*/lib/security/cacerts "$root"/opt/java/*/lib/security/cacerts; do
        if is_own_file "$path"; then readlink -f "$path"; fi
    done | sort -u
}

browser_stores() {
    exists /etc/passwd || return 0
    cut -d : -f 6 "$root/etc/passwd" | sort -u | while IFS= read -r home; do
        for path in "$root$home"/.pki/nssdb "$root$home"/.local/share/pki/nssdb \
            "$root$home"/.mozilla/firefox/* "$root$home"/snap/firefox/common/.mozilla/firefox/*; do
            if is_own_file "$path/cert9.db" && is_own_file "$path/key4.db"; then lines "$path"; fi
        done
    done
}

# each LIST FUNCTION
each() {
    while IFS= read -r item; do
        [ -z "$item" ] || "$2" "$item" </dev/null || fail "$2 $item"
    done <<EOF
$1
EOF
}

key_tool() {
    JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1 keytool "$@" -storepass changeit -noprompt 2>/dev/null
}

add_to_java() {
    have keytool || { say skip "$1: keytool is missing" && return; }
    for file in "$root$folder"/coatcheck-*.crt; do
        key_tool -importcert -keystore "$1" -alias "${file##*/}" -file "$file" || return
    done
    cp "$1" "$root$folder/bundle.jks" && say ok "Java trusts the CA: $1"
}

remove_from_java() {
    have keytool || return 0
    for name in $(key_tool -list -keystore "$1" | grep -E '^(debian:)?coatcheck-' | cut -d , -f 1); do
        key_tool -delete -keystore "$1" -alias "$name" || return
    done
}

# certutil loads the libraries that a store's pkcs11.txt names, so it is shown the databases alone.
cert_util() (
    view=$(mktemp -d "$root$folder/nss.XXXXXX") || exit
    trap 'rm -rf "$view"' EXIT
    ln -s "$1/cert9.db" "$1/key4.db" "$view" && shift && certutil -d "sql:$view" "$@"
)

add_to_browser() {
    have certutil || { say skip "$1: certutil is missing (libnss3-tools)" && return; }
    for file in "$root$folder"/coatcheck-*.crt; do
        cert_util "$1" -A -t C,, -n "${file##*/}" -i "$file" || return
    done
    say ok "browsers trust the CA: $1"
}

remove_from_browser() {
    have certutil || return 0
    for name in $(cert_util "$1" -L | grep '^coatcheck-' | cut -d ' ' -f 1); do
        cert_util "$1" -D -n "$name" || return
    done
}

# Stores take one certificate from a file, and while the CA is rotated there are two.
install_certificates() {
    lines "$certificates" | put "$folder/ca.pem"
    id=$(lines "$certificates" | cksum | cut -d ' ' -f 1)
    (cd "$root$folder" && awk -v id="$id" \
        '/-BEGIN/ { file = "coatcheck-" id "-" (++n) ".crt" } { print > file }' ca.pem)
    for place in $anchors; do
        exists "$place" || continue
        for file in "$root$folder"/coatcheck-*.crt; do put "$place/${file##*/}" <"$file"; done
    done
    refresh_system
    lines "$certificates" | put "$folder/bundle.pem"
    for bundle in $bundles; do
        exists "$bundle" || continue
        # An image's programs are not run, so its bundle is extended in their stead.
        grep -qF "$(lines "$certificates" | sed -n 2p)" "$root$bundle" ||
            lines "$certificates" | add_block "$bundle"
        cat "$root$bundle" >"$root$folder/bundle.pem"
        say ok "the system's store has the CA: $bundle"
    done
    each "$(java_stores)" add_to_java
    each "$(browser_stores)" add_to_browser
}

# Policies also reach profiles that are made later.
install_browser_policies() {
    list=$(lines "$certificates" | tr -d '\n' | sed 's/-----BEGIN[A-Z ]*-----/"/g
        s/-----END[A-Z ]*-----/",/g; s/,$//')
    for pair in /opt/google/chrome:/etc/opt/chrome /usr/bin/chromium:/etc/chromium; do
        exists "${pair%:*}" || exists "${pair#*:}" || continue
        lines "{\"CACertificates\": [$list]}" | put "${pair#*:}/policies/managed/coatcheck.json"
    done
    exists /etc/firefox || exists /usr/lib/firefox || exists /usr/lib/firefox-esr || return 0
    if exists /etc/firefox/policies/policies.json; then
        say skip "Firefox has policies already; add $folder/ca.pem to Certificates.Install"
    else
        list=$(cd "$root$folder" && for file in *.crt; do printf '"%s",' "$folder/$file"; done)
        lines "{\"policies\": {\"Certificates\": {\"Install\": [${list%,}]}}}" |
            put /etc/firefox/policies/policies.json
    fi
}

install_environment() {
    lines "ca_certificate=$folder/bundle.pem" | put "$folder/wgetrc"
    lines "Acquire::https::CaInfo \"$folder/bundle.pem\";" | put "$folder/apt.conf"
    lines "$logins" | while IFS= read -r line; do
        [ -z "$line" ] || lines "${line#* }" >>"$root${line%% *}"
    done
    lines "$variables" | sed "s/'/'\\\\''/g; s/=/='/; s/.*/export &'/" | put "$folder/env.sh"
    load="[ ! -r $folder/env.sh ] || . $folder/env.sh"
    lines "$load" | put /etc/profile.d/coatcheck.sh
    for file in ${shared_files#* }; do
        if exists "$file"; then lines "$load" | add_block "$file"; fi
    done
    # pam_env has no escapes, ends a value at #, and cuts long lines. Some programs source the file.
    exists /etc/environment || put /etc/environment </dev/null
    lines "$variables" | awk '!/["#$`\\]/ && length < 1000' | sed 's/=/="/; s/$/"/' |
        add_block /etc/environment
    say ok "shells get the variables from the next login; for this one: . $folder/env.sh"

    if exists /etc/systemd; then
        for manager in system user; do
            {
                echo '[Manager]'
                lines "$variables" | sed 's/[\\"]/\\&/g; s/%/%%/g; s/.*/DefaultEnvironment="&"/'
            } | put "/etc/systemd/$manager.conf.d/coatcheck.conf"
        done
        say ok 'services get them from their next start'
    fi
    if exists /etc/apt/apt.conf.d; then
        {
            printf 'Acquire::%s::Proxy "%s";\n' http "$proxy" https "$proxy"
            cat "$root$folder/apt.conf"
        } | put /etc/apt/apt.conf.d/90coatcheck
        say ok 'apt uses the proxy'
    fi
    if exists /etc/sudoers.d; then
        lines "$variables" | sed 's/=.*/"/; s/^/Defaults env_keep += "/' |
            put /etc/sudoers.d/coatcheck 440
        say ok 'sudo keeps the variables'
    fi
}

remove() {
    [ -f "$root$folder/installed" ] || return 0
    for file in $shared_files $bundles; do remove_block "$file"; done
    each "$(java_stores)" remove_from_java
    each "$(browser_stores)" remove_from_browser
    sort -ru "$root$folder/installed" | while IFS= read -r path; do
        if ! exists "$path" || { [ "$path" = /etc/environment ] && [ -s "$root$path" ]; }; then
            continue
        elif [ -d "$root$path" ]; then
            rmdir "$root$path" 2>/dev/null || true
        else
            rm -f "$root$path"
        fi
    done
    if exists /etc/ssl/certs; then
        for link in "$root"/etc/ssl/certs/*.[0-9] "$root"/etc/ssl/certs/coatcheck-*; do
            if [ -L "$link" ] && [ ! -e "$link" ]; then
                case $(readlink "$link") in *coatcheck-*) rm -f "$link" ;; esac
            fi
        done
    fi
    rm -rf "$root${folder:?}"
}

# Prints the heads of the answers, and curl's complaint. The key stays out of the arguments.
ask() (
    unset SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE no_proxy NO_PROXY
    http_proxy=$proxy https_proxy=$proxy \
        curl -q -gsS --connect-timeout 4 --max-time 10 -o /dev/null -D - "$@" 2>&1 | tr -d '\r'
)

check_proxy() {
    answer=$(ask http://coatcheck.internal/ | sed -n 1p)
    case $answer in
    HTTP/*' 200 '*) say ok 'the proxy answers' ;;
    *) fail "the proxy does not serve this agent: $answer" && return ;;
    esac
    answer=$(ask -w 'status %{http_code}\n' https://coatcheck.internal/)
    case $answer in
    *'status 200'*) say ok 'the CA is trusted' ;;
    *) fail "the CA is not trusted: $(lines "$answer" | grep '^curl:')" ;;
    esac
}

# coatcheck refuses this Host, so its answer is told from an origin's, and nothing goes on.
check_direct_route() {
    [ -n "$probe" ] || { say skip 'the direct route: no allowed host has an exact name' && return; }
    answer=$(ask --noproxy '*' -k -I -H 'Host: direct-route-check.invalid' \
        -w 'connected after %{time_connect}\n' "$probe")
    if lines "$answer" | grep -qi '^coatcheck-reason:'; then
        say ok "the direct route is closed: $probe is redirected to the proxy"
    elif lines "$answer" | grep -q '^connected after .*[1-9]'; then
        fail "the direct route is OPEN: $probe was reached; see 'coatcheck firewall'"
    elif lines "$answer" | grep -qiE '^curl: \(6\)|resolving'; then
        say skip "the direct route: $probe does not resolve here, so no address was tried"
    elif lines "$answer" | grep -qE '^curl: \((7|28)\)'; then
        say ok "the direct route is closed: $probe cannot be reached"
    else
        fail "the direct route could not be tried: $answer"
    fi
}

check() {
    have curl || { fail 'curl is missing, so nothing was checked' && return; }
    check_proxy
    check_direct_route
}

main() {
    while [ $# -gt 0 ]; do
        case $1 in
        --undo | --check | --no-check) action=${1#--} ;;
        --root) root=${2:?needs a folder} && shift ;;
        *) die "unknown option $1" ;;
        esac
        shift
    done
    if [ -n "$root" ]; then
        [ -d "$root/etc" ] || die "$root is no system's root: it has no etc"
        root=$(CDPATH='' cd -- "$root" && pwd -P) && root=${root%/}
    fi
    [ "$action" = undo ] || [ -n "$certificates" ] || die 'this script can only undo'
    if [ "$action" = check ]; then
        check
        return "$failed"
    fi
    [ -w "$root/etc" ] || die "cannot write to $root/etc; run this as root"
    for path in "$root$folder" "$root$folder"/*; do
        inside "$path" || die "$path leads out of $root"
    done
    remove
    if [ "$action" = undo ]; then
        refresh_system
        say ok 'undone; running shells and services keep their variables'
    else
        mkdir -p "$root$folder"
        install_certificates
        install_browser_policies
        install_environment
    fi
    reload_services
    if [ "$action" = install ] && [ -z "$root" ]; then check; fi
    return "$failed"
}

# Nothing happens before this line, so a script that was cut short does no harm.
{ main "$@" </dev/null; }
