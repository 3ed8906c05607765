/* Where an issuer's keys are: OpenID Connect Discovery 1.0. Nothing here touches the network. */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/buffer.h"
#include "tokenizer/base/error.h"

enum {
    DISCOVERY_DOCUMENT_MAX = 256 * 1024,
    DISCOVERY_URL_SIZE = 2048,
};

/* Appends the URL of the issuer's discovery document. */
void discovery_append_url(struct buffer *out, struct slice issuer);

/*
 * Finds the URL of the keys in a document, which must be this issuer's own. It is https://, or else
 * both it and the issuer are on loopback.
 */
MUST_CHECK bool discovery_read(struct slice document, struct slice issuer,
                               char keys_url[static DISCOVERY_URL_SIZE], struct error *error);

/* Whether either document may be fetched from this address. */
MUST_CHECK bool discovery_check_address(enum scheme scheme, const struct ip *address,
                                        struct error *error);
