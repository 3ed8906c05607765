#include "proxy/origin/parent.h"

#include <sys/param.h>

#include "proxy/base/clock.h"

const char *parent_find_login(const struct parent *parent, const struct snapshot *policy,
                              const struct secret **login)
{
    *login = NULL;
    if (!parent->secret_name)
        return NULL;
    struct slice name = slice_of(parent->secret_name);
    const struct secret_record *record = snapshot_secret(policy, name);
    if (!record)
        return "the secret for the parent proxy does not exist";
    if (record_is_expired(record->expires_ms, clock_wall_ms()))
        return "the secret for the parent proxy has expired";
    if (record->paused)
        return "the secret for the parent proxy is paused";
    /* These checks keep a mistyped name from sending an API key to the parent. */
    const struct secret *value = snapshot_secret_value(policy, name);
    if (!record->guard_only || secret_check_form(value, SECRET_FOR_LOGIN))
        return "the secret for the parent proxy must be guard-only, and hold USER:PASSWORD";
    *login = value;
    return NULL;
}

void parent_append_credentials(struct buffer *out, const struct secret *login)
{
    buffer_append_text(out, "Basic ");
    secret_append(out, login, SECRET_AS_BASE64);
}

void parent_append_connect(struct buffer *out, const struct host *host, uint16_t port,
                           const struct secret *login)
{
    char authority[AUTHORITY_TEXT_SIZE];
    authority_format(host, port, authority);
    buffer_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority, authority);
    if (login) {
        buffer_append_text(out, "Proxy-Authorization: ");
        parent_append_credentials(out, login);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, "\r\n");
}

static enum io read_head(struct slice bytes, struct parent_answer *answer)
{
    const struct slice version = SLICE("HTTP/1.");
    if (!slice_starts_with(version, slice_take(bytes, version.length)))
        return IO_FAILED;
    /* The head ends with a blank line. Lines may end in a bare LF (RFC 9112 section 2.2). */
    size_t length =
        MIN(slice_find(bytes, SLICE("\n\n")) + 2, slice_find(bytes, SLICE("\n\r\n")) + 3);
    if (length > bytes.length)
        return IO_WAIT;
    struct slice line = slice_take(bytes, slice_find_byte(bytes, '\n'));
    line = slice_cut(&line, '\r');
    slice_cut(&line, ' ');
    struct slice digits = slice_cut(&line, ' ');
    uint64_t status = 0;
    if (digits.length != 3 || !slice_to_number(digits, 599, &status) || status < 100)
        return IO_FAILED;
    *answer = (struct parent_answer){(unsigned)status, slice_take(bytes, length),
                                     slice_drop(bytes, length)};
    return IO_OK;
}

/* A 2xx to CONNECT has no body, whatever its fields say (RFC 9110 section 9.3.6). */
enum io parent_read_answer(struct slice bytes, struct parent_answer *answer)
{
    enum io state = read_head(bytes, answer);
    while (state == IO_OK && answer->status < 200)
        state = read_head(answer->rest, answer);
    return state == IO_WAIT && bytes.length > PARENT_ANSWER_MAX ? IO_FAILED : state;
}

const char *parent_explain(const struct parent *parent, unsigned status, enum reason *reason)
{
    *reason = status < 500 ? REASON_PARENT_REFUSED : REASON_ORIGIN_UNREACHABLE;
    if (status == 504) {
        *reason = REASON_ORIGIN_TIMEOUT;
        return "the parent proxy got no answer from it in time (504)";
    }
    if (status == 407)
        return parent->secret_name
                   ? "the parent proxy does not accept coatcheck's Basic credentials (407)"
                   : "the parent proxy wants credentials, and coatcheck was given none (407)";
    if (status == 403)
        return "the parent proxy forbids this host or port (403)";
    if (status == 405)
        return "the parent proxy does not allow CONNECT (405)";
    if (status >= 500)
        return "the parent proxy cannot reach it (5xx)";
    return status >= 400 ? "the parent proxy refused (4xx)"
                         : "the parent proxy redirected, as to a login page (3xx)";
}

bool parent_name_is_private(const struct host *host)
{
    /* These are reserved by RFC 6761, 6762 and 8375, or kept out of the root by ICANN. */
    static const char *const endings[] = {".localhost", ".localdomain", ".local", ".internal",
                                          ".home.arpa", ".home",        ".corp",  ".lan"};
    struct slice name = slice_of(host->name);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (slice_ends_with(name, slice_of(endings[i])))
            return true;
    }
    return !slice_contains(name, SLICE("."));
}
