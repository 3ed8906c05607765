/* IP addresses and host names as values. Nothing here touches the network. */
#pragma once

#include <sys/socket.h>

#include "tokenizer/base/slice.h"

enum {
    HOST_NAME_LENGTH_MAX = 253,
    IP_TEXT_SIZE = 46,
    /* Of any host with brackets, a colon, a port and a terminator. */
    AUTHORITY_TEXT_SIZE = HOST_NAME_LENGTH_MAX + 9,
};

/* IPv4 is held in its mapped form, ::ffff:a.b.c.d, so that each address has one spelling. */
struct ip {
    uint8_t bytes[16];
};

struct endpoint {
    struct ip ip;
    uint16_t port;
};

/* A lower-case name with no final dot, or an IP literal in its canonical text with no brackets. */
struct host {
    char name[HOST_NAME_LENGTH_MAX + 1];
    bool is_ip;
};

/* The name that the proxy answers itself. */
#define OWN_HOST_NAME "coatcheck.internal"

enum scheme {
    SCHEME_HTTPS,
    SCHEME_HTTP,
};

struct destination {
    enum scheme scheme;
    struct host host;
    uint16_t port;
};

/* Dotted decimal or IPv6 text, with no brackets and no zone. */
MUST_CHECK bool ip_parse(struct slice text, struct ip *ip);
void ip_format(const struct ip *ip, char text[static IP_TEXT_SIZE]);
bool ip_is_v4(const struct ip *ip);
/* 0.0.0.0 or :: */
bool ip_is_unspecified(const struct ip *ip);
/* 127.0.0.0/8 or ::1 */
bool ip_is_loopback(const struct ip *ip);
bool ip_equal(const struct ip *a, const struct ip *b);
/*
 * A number by which strangers are counted. An IPv6 host can pick any address in its /64, so that is
 * one source. The top bit is set, so it differs from any number that is counted up from 1.
 */
uint64_t ip_source(const struct ip *ip);

/* `a.b.c.d:port` or `[v6]:port`. Port 0 is accepted. */
MUST_CHECK bool endpoint_parse(struct slice text, struct endpoint *endpoint);
void endpoint_format(const struct endpoint *endpoint, char text[static AUTHORITY_TEXT_SIZE]);
MUST_CHECK bool endpoint_from_socket(const struct sockaddr *address, struct endpoint *endpoint);
socklen_t endpoint_to_socket(const struct endpoint *endpoint, struct sockaddr_storage *address);

/* A name, dotted decimal or `[v6]`. Refuses what a resolver might read as a number (`0x7f.1`). */
MUST_CHECK bool host_parse(struct slice text, struct host *host);
bool host_equal(const struct host *a, const struct host *b);
/* `localhost` or a name under it: RFC 6761 section 6.3. */
bool host_is_localhost(const struct host *host);

/* Splits `HOST[:PORT]`, minding brackets. `port` becomes 0 if there is none. */
MUST_CHECK bool authority_split(struct slice text, struct slice *host, uint16_t *port);
MUST_CHECK bool authority_parse(struct slice text, struct host *host, uint16_t *port);
/* Port 0 is left out. */
void authority_format(const struct host *host, uint16_t port,
                      char text[static AUTHORITY_TEXT_SIZE]);

const char *scheme_name(enum scheme scheme);
uint16_t scheme_default_port(enum scheme scheme);
MUST_CHECK bool scheme_parse(struct slice text, enum scheme *scheme);

bool destination_equal(const struct destination *a, const struct destination *b);

/*
 * Reads an absolute http(s) URL. `authority` is as written, and `target` is what follows it: empty,
 * or starting with `/` or `?`. User information and fragments are refused.
 */
MUST_CHECK bool url_parse(struct slice url, struct destination *destination,
                          struct slice *authority, struct slice *target);
