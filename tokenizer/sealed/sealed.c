/* Opens the secrets of a request, checks who sends them and where to, and applies them. */
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/crypto/hmac.h"
#include "tokenizer/sealed/internal.h"
#include "tokenizer/swap/slot.h"

enum {
    ID_BYTES = 4,
    REWRITTEN_MAX = 2 * 1024 * 1024, /* twice the longest body that the policy lets a secret into */
};

/* All but the first two need Fly's platform, or its library of macaroons. */
static const char *const auth_types[] = {"no_auth", "bearer_auth", "macaroon_auth",
                                         "flyio_macaroon_auth", "fly_src_auth"};
enum {
    NO_AUTH,
    BEARER_AUTH
};

static bool has_digest(struct slice token, struct slice digest)
{
    SCOPED(buffer_release) struct buffer own = BUFFER_UP_TO(HASH_SIZE_MAX);
    hash_append(&own, HASH_SHA256, token);
    return !own.failed && CRYPTO_memcmp(buffer_bytes(&own), digest.data, digest.length) == 0;
}

/* Some clients decode the password in a proxy's URL, and some do not. */
static bool password_has_digest(struct slice value, struct slice digest)
{
    SCOPED(buffer_release) struct buffer pair = BUFFER_UP_TO(value.length);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(value.length);
    if (!slot_decode_basic(value, &pair))
        return false;
    struct slice password = buffer_view(&pair);
    slice_cut(&password, ':');
    for (struct slice rest = password; rest.length;) {
        size_t plus = slice_find_byte(rest, '+');
        percent_decode(&decoded, slice_take(rest, plus));
        buffer_append_text(&decoded, plus < rest.length ? " " : "");
        rest = slice_drop(rest, plus + 1);
    }
    return has_digest(password, digest) ||
           (!decoded.failed && has_digest(buffer_view(&decoded), digest));
}

static bool offers_token(const struct http_head *head, struct slice digest)
{
    for (size_t i = 0; head && i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, SLICE("Proxy-Authorization")))
            continue;
        struct slice token = head->fields[i].value;
        struct slice scheme = slice_cut(&token, ' ');
        bool is_bare = slice_equal_nocase(scheme, SLICE("Bearer")) ||
                       slice_equal_nocase(scheme, SLICE("FlyV1"));
        if (is_bare ? has_digest(token, digest)
                    : password_has_digest(head->fields[i].value, digest))
            return true;
    }
    return false;
}

static void check_bearer(struct sealed_parser *parser, struct slice settings)
{
    const struct secret *digest = parser_bytes(parser, settings, "digest");
    const struct sealed_use *request = parser->request;
    if (!digest || secret_length(digest) != SHA256_DIGEST_LENGTH)
        parser_fail(parser, SEALED_INVALID, "digest is not a SHA-256 in base64");
    else if (request && !offers_token(request->head, secret_expose(digest)) &&
             !offers_token(request->connect, secret_expose(digest)))
        parser_fail(parser, SEALED_UNAUTHENTICATED,
                    "Proxy-Authorization does not hold the token that it asks for");
}

static void check_auth(struct sealed_parser *parser)
{
    size_t count = 0;
    size_t found = 0;
    for (size_t i = 0; i < COUNT_OF(auth_types); i++) {
        if (parser_container(parser, parser->json, auth_types[i], '{').length) {
            found = i;
            count++;
        }
    }
    if (count != 1)
        parser_fail(parser, SEALED_INVALID,
                    "it needs exactly one authoriser: bearer_auth or no_auth");
    else if (found == BEARER_AUTH)
        check_bearer(parser, parser_member(parser->json, auth_types[found]));
    else if (found != NO_AUTH)
        parser_fail(parser, SEALED_UNAUTHENTICATED,
                    "its authoriser, %s, is not supported; use bearer_auth or no_auth",
                    auth_types[found]);
}

static bool list_admits(struct sealed_parser *parser, struct slice list,
                        const struct destination *destination)
{
    bool admits = false;
    for (struct slice item; json_next_element(&list, &item);) {
        struct slice host = parser_unquote(parser, item, "each of allowed_hosts");
        enum sealed_match match = parser->policy->match_host(host, destination);
        /* Such an entry matches nothing. What was sealed with one still serves the others. */
        if (match == SEALED_MALFORMED && !parser->request)
            parser_fail(parser, SEALED_INVALID,
                        "allowed_hosts takes HOST or HOST:PORT, with no scheme or wildcard");
        admits |= match == SEALED_MATCHES;
    }
    return admits;
}

static bool pattern_admits(struct sealed_parser *parser, struct slice pattern,
                           const struct destination *destination)
{
    enum sealed_match match = parser->policy->match_pattern(pattern, destination);
    if (match == SEALED_MALFORMED)
        parser_fail(parser, SEALED_INVALID,
                    "allowed_host_pattern is not a regular expression of up to 4 KiB");
    if (!slice_starts_with(pattern, SLICE("^")) || !slice_ends_with(pattern, SLICE("$")))
        parser->warning = "allowed_host_pattern matches anywhere in a name; put it between ^ and $";
    return match == SEALED_MATCHES;
}

static void check_hosts(struct sealed_parser *parser)
{
    struct slice list = parser_container(parser, parser->json, "allowed_hosts", '[');
    struct slice pattern = parser_text(parser, parser->json, "allowed_host_pattern");
    if (!list.length && !pattern.length) {
        parser->sealed->lacks_hosts = true;
        parser->warning = "it has no allowed_hosts, so it goes to any host that a rule allows";
    }
    const struct destination *destination = parser->request ? parser->request->destination : NULL;
    bool listed = !list.length || list_admits(parser, list, destination);
    bool matched = !pattern.length || pattern_admits(parser, pattern, destination);
    if (parser->request && !(listed && matched))
        parser_fail(parser, SEALED_MISDIRECTED, "it is not meant for this host");
}

static void note_object(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(bool *)context = value.data[0] == '{';
}

static bool is_object(struct slice text)
{
    bool found = false;
    return json_locate(text, SLICE(""), note_object, &found) && found;
}

/* The checks come in this order so that no error tells of a secret that the client may not use. */
static void read_secret(struct sealed_parser *parser, struct slice id)
{
    const struct sealed_use *request = parser->request;
    if (!is_object(parser->json))
        parser_fail(parser, SEALED_INVALID, "it is not a JSON object");
    if (!parser->error->fault)
        check_auth(parser);
    if (!parser->error->fault)
        check_hosts(parser);
    if (!parser->error->fault && !(request && slice_equal(request->head->method, SLICE("CONNECT"))))
        processors_read(parser, id);
}

/* The field is a box in base64, and perhaps a semicolon and the client's parameters. */
static void open_field(struct sealed_parser parser, const struct open_key *key, struct slice value)
{
    struct slice box = slice_trim(slice_cut(&value, ';'));
    parser.parameters = slice_trim(value);
    if (!box.length || (parser.parameters.length && !is_object(parser.parameters))) {
        parser_fail(
            &parser, SEALED_BAD_REQUEST,
            "Proxy-Tokenizer takes it in base64, then perhaps a semicolon and a JSON object");
        return;
    }
    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(SEALED_TEXT_MAX);
    const char *fault = box_open(&json, key, box);
    if (fault) {
        parser_fail(&parser, SEALED_INVALID, "%s", fault);
        return;
    }
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer id = BUFFER_UP_TO(2 * (size_t)ID_BYTES);
    hash_append(&digest, HASH_SHA256, box);
    hex_encode(&id, slice_take(buffer_view(&digest), ID_BYTES));
    parser.json = parser_keep_text(&parser, &json);
    read_secret(&parser, buffer_view(&id));
}

struct sealed *sealed_open(const struct open_key *key, const struct sealed_policy *policy,
                           const struct sealed_use *request, struct sealed_error *error)
{
    *error = (struct sealed_error){0};
    struct sealed_parser parser = {calloc(1, sizeof(struct sealed)), policy, request,
                                   .error = error};
    if (!parser.sealed)
        parser_fail(&parser, SEALED_NO_MEMORY, "there is no memory to read it");
    const struct http_head *const heads[] = {request->connect, request->head};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        for (size_t j = 0; heads[i] && j < heads[i]->field_count && !error->fault; j++) {
            if (!slice_equal_nocase(heads[i]->fields[j].name, SEALED_HEADER))
                continue;
            if (++count > SEALED_STEPS_MAX)
                parser_fail(&parser, SEALED_BAD_REQUEST, "a request can have at most %d",
                            SEALED_STEPS_MAX);
            else
                open_field(parser, key, heads[i]->fields[j].value);
        }
    }
    if (error->fault)
        sealed_free(&parser.sealed);
    return parser.sealed;
}

void sealed_free(struct sealed **sealed)
{
    struct sealed *self = *sealed;
    if (!self)
        return;
    for (size_t i = 0; i < self->kept_count; i++)
        secret_free(&self->kept[i]);
    free(self->kept);
    free(self);
    *sealed = NULL;
}

bool sealed_check(const struct sealed_policy *policy, struct slice json, const char **warning,
                  struct error *error)
{
    SCOPED(sealed_free) struct sealed *sealed = calloc(1, sizeof *sealed);
    if (!sealed)
        return error_set(error, "out of memory");
    struct sealed_error problem = {0};
    struct sealed_parser parser = {sealed, policy, .json = json, .error = &problem};
    read_secret(&parser, SLICE(""));
    *warning = parser.warning;
    return !problem.fault || error_set(error, "%s", problem.error.text);
}

size_t sealed_effects(const struct sealed *sealed,
                      struct sealed_effect effects[static SEALED_STEPS_MAX])
{
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        effects[i] = (struct sealed_effect){step->name, step->value, step->body_use,
                                            step->signs_for_aws ? &step->aws.claim : NULL};
    }
    return sealed->step_count;
}

bool sealed_lacks_hosts(const struct sealed *sealed)
{
    return sealed->lacks_hosts;
}

struct slice sealed_target(const struct sealed *sealed)
{
    return sealed->mint.target;
}

bool sealed_watch(const struct sealed *sealed, struct watch *watch)
{
    struct matcher_entry entries[2 * SEALED_STEPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        entries[count++] = (struct matcher_entry){.name = step->name, .value = step->value};
        if (step->spare)
            entries[count++] = (struct matcher_entry){.name = step->name, .value = step->spare};
    }
    return !count || watch_add(watch, entries, count, MATCHER_SHARED);
}

/* The client spoke plain HTTP, but the request goes on over TLS, and so not to port 80. */
static void prepare_head(struct http_head *head)
{
    http_remove(head, SEALED_HEADER);
    struct field *host = http_find(head, SLICE("Host"));
    if (host && slice_ends_with(host->value, SLICE(":80")))
        host->value.length -= SLICE(":80").length;
}

static void adopt_body(struct signing *signing, struct buffer *body, struct buffer *new_body)
{
    buffer_release(body);
    *body = *new_body;
    *new_body = BUFFER_UP_TO(0);
    signing->body = buffer_view(body);
    signing->body_is_whole = true;
    if (signing->body.length || http_method_takes_content(signing->head->method))
        signing->head->body = HTTP_BODY_SIZED;
    signing->head->length = signing->body.length;
}

bool sealed_apply(const struct sealed *sealed, struct signing *signing, struct buffer *body,
                  struct error *error)
{
    prepare_head(signing->head);
    const struct slice clients_body = signing->body;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct sealed_step *step = &sealed->steps[i];
        SCOPED(buffer_release) struct buffer new_body = BUFFER_UP_TO(REWRITTEN_MAX);
        signing->secret_name = step->name;
        if (step->body_use == SEALED_BODY_FILLED)
            processors_fill(sealed->steps, i + 1, clients_body, &new_body);
        if ((step->apply && !step->apply(step, signing, &new_body)) || new_body.failed)
            return error_set(error, "the request would grow too large with it");
        if (step->body_use == SEALED_BODY_FILLED || step->body_use == SEALED_BODY_REPLACED)
            adopt_body(signing, body, &new_body);
    }
    return true;
}
