#include "proxy/oidc/discovery.h"

#include "proxy/base/text.h"
#include "proxy/oidc/object.h"
#include "proxy/policy/eval/address_guard.h"
#include "proxy/policy/model/identity_record.h"

/* Section 4.1. */
void discovery_append_url(struct buffer *out, struct slice issuer)
{
    buffer_append(out, slice_take(issuer, issuer.length - slice_ends_with(issuer, SLICE("/"))));
    buffer_append_text(out, IDENTITY_DISCOVERY_PATH);
}

static bool read_server(struct slice url, struct destination *server)
{
    return text_is_visible(url) && url_parse(url, server, &(struct slice){0}, &(struct slice){0});
}

/* Section 4.3. The usual cause is a slash at the end, so the error shows what the issuer says. */
static bool check_issuer(struct slice object, struct slice issuer, struct error *error)
{
    struct slice named = jose_member(object, SLICE("issuer"));
    char text[DISCOVERY_URL_SIZE];
    if (jose_is(named, issuer))
        return true;
    return jose_string(named, text, sizeof text) && text_is_visible(slice_of(text))
               ? error_set(error, "it is for another issuer, %.200s", text)
               : error_set(error, "it names no \"issuer\"");
}

bool discovery_read(struct slice document, struct slice issuer,
                    char keys_url[static DISCOVERY_URL_SIZE], struct error *error)
{
    struct slice object;
    if (!jose_object_read(document, &object, error) || !check_issuer(object, issuer, error))
        return false;
    struct destination keys;
    if (!jose_string(jose_member(object, SLICE("jwks_uri")), keys_url, DISCOVERY_URL_SIZE) ||
        !read_server(slice_of(keys_url), &keys))
        return error_set(error, "it has no \"jwks_uri\" that is a URL");
    struct destination own;
    return keys.scheme == SCHEME_HTTPS ||
           (read_server(issuer, &own) && identity_host_is_loopback(&own.host) &&
            identity_host_is_loopback(&keys.host)) ||
           error_set(error, "its \"jwks_uri\" is not an https:// URL");
}

/* Private addresses are open, since a cluster's issuer has one, and its certificate is verified. */
bool discovery_check_address(enum scheme scheme, const struct ip *address, struct error *error)
{
    if (address_classify(address) == ADDRESS_LINK_LOCAL)
        return error_set(error, "it is at a link-local or metadata address");
    return scheme == SCHEME_HTTPS || ip_is_loopback(address) ||
           error_set(error, "it is plain HTTP, and its address is not on loopback");
}
