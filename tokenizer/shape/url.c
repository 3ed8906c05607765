/* URLs of any scheme, addresses of databases that have no scheme, and `user:password`. */
#include "tokenizer/base/ascii.h"
#include "tokenizer/shape/internal.h"

enum {
    EXTENSION_MAX = sizeof ".json" - 1,
    PLAIN_USER_MIN = 5,
    SIGNS_MAX = 2,
    SCHEME_LENGTH_MAX = 64,
};

#define USER_CHARACTERS "-_.@+\\/$|"

static void report_escaped(struct shape_reader *reader, struct slice text, enum escaping escaping)
{
    SCOPED(layer_close) struct shape_layer layer;
    layer_open(&layer, reader, text, escaping);
    report_secret(reader, layer.text);
}

static bool is_key(struct slice text)
{
    return text.length >= SHAPE_PRIVATE_MIN &&
           (shape_is_random(text) || shape_is_uuid(text) || token_prefix(text).length);
}

/* Some services take their key as the user, with no password or with a fixed word for one. */
static bool is_filler(struct slice password)
{
    return password.length < SECRET_LENGTH_MIN || slice_equal(password, SLICE("x-oauth-basic")) ||
           slice_equal(password, SLICE("api_token"));
}

static void report_login(struct shape_reader *reader, struct slice user, struct slice password,
                         enum escaping escaping)
{
    if (!is_filler(password)) {
        report_escaped(reader, password, escaping);
        /* A service that takes its key as the user may ignore any password. */
        if (password.length < SHAPE_PRIVATE_MIN && is_opaque(user))
            report_escaped(reader, user, escaping);
        else
            reader->shape.has_doubtful_part |= is_key(user);
    } else if (is_key(user) || shape_is_random(user)) {
        report_escaped(reader, user, escaping);
    }
}

/* A line of PostgreSQL's password file has a host, a port and a database before the user. */
static struct slice without_server(struct slice text)
{
    struct slice rest = text;
    struct slice host = slice_cut(&rest, ':');
    struct slice port = slice_cut(&rest, ':');
    struct slice database = slice_cut(&rest, ':');
    bool has_server = shape_is_made_of(host, "-_.*") && shape_is_made_of(database, "-_*") &&
                      (is_digits(port) || slice_equal(port, SLICE("*"))) &&
                      slice_contains(rest, SLICE(":"));
    return has_server ? rest : text;
}

/*
 * A random password may hold a colon, and taking it apart there could leave nothing to guard. So
 * before a short password the user must plainly be one, by its length or by the tameness of the
 * rest.
 */
static bool is_login(struct slice user, struct slice password)
{
    if (password.length >= SHAPE_PRIVATE_MIN)
        return shape_is_made_of(user, USER_CHARACTERS);
    if (is_filler(password))
        return shape_is_made_of(user, "-_.") && is_key(user);
    if (is_opaque(user))
        return true;
    /* A Windows domain may come first. */
    struct slice name = after_last(user, '\\');
    for (size_t i = 1; i < name.length && name.length < SHAPE_PRIVATE_MIN; i++) {
        if (ascii_lower(name.data[i]) != name.data[i])
            return false;
    }
    size_t signs = 0;
    for (size_t i = 0; i < password.length; i++)
        signs += !ascii_is_alnum(password.data[i]);
    return is_name(name) && is_name(slice_cut(&user, '\\')) &&
           (name.length >= PLAIN_USER_MIN || signs <= SIGNS_MAX);
}

bool read_login(struct shape_reader *reader, struct slice text)
{
    struct slice password = without_server(text);
    if (!slice_contains(password, SLICE(":")) || find_any(text, "\r\n") < text.length)
        return false;
    enum escaping escaping = password.length < text.length ? ESCAPING_BACKSLASH : ESCAPING_NONE;
    struct slice user = slice_cut(&password, ':');
    if (!is_login(user, password))
        return false;
    report_login(reader, user, password, escaping);
    reader->shape.has_doubtful_part |= user.length && !is_name(user);
    return true;
}

/* One host or several, each perhaps with a port. */
static bool is_hosts(struct slice text)
{
    if (!shape_is_made_of(text, "-_.:,[]%\\${}"))
        return false;
    while (text.length) {
        struct slice host = slice_cut(&text, ',');
        if (slice_starts_with(host, SLICE("[")))
            host = after_last(host, ']');
        if (find_any(host, "[]") < host.length)
            return false;
        struct slice port = after_last(host, ':');
        if (port.length < host.length && !is_digits(port) && !slice_starts_with(port, SLICE("${")))
            return false;
    }
    return true;
}

static struct slice take_authority(struct slice text)
{
    return slice_take(text, find_any(text, "/?#;"));
}

/*
 * The offset of the @ that ends the credentials, or the length. People leave any character of a
 * password unescaped, and a path may hold an @ too, so it is the first that a dotted host follows.
 */
static size_t find_credentials_end(struct slice text)
{
    size_t found = text.length;
    struct slice authority = take_authority(text);
    /* `app:1234/abc@host` begins like a host and a port. */
    struct slice head = slice_take(text, find_any(text, "@="));
    bool may_be_login = slice_contains(authority, SLICE(":")) &&
                        !slice_contains(authority, SLICE(".")) && head.length < text.length &&
                        text.data[head.length] == '@' && !slice_ends_with(head, SLICE("/"));
    if (is_hosts(authority) && !may_be_login)
        return found;
    for (size_t at = 0; at < text.length; at++) {
        if (text.data[at] != '@')
            continue;
        found = at;
        struct slice rest = slice_drop(text, at + 1);
        struct slice host = slice_take(rest, find_any(rest, "/?#;@"));
        bool ends_well = host.length == rest.length || rest.data[host.length] != '@';
        if (ends_well && is_hosts(host) &&
            (find_any(host, ".:") < host.length || slice_equal(host, SLICE("localhost"))))
            break;
    }
    return found;
}

/* The parameters after a question mark, a semicolon as in JDBC, or a hash sign. */
static void report_parameters(struct shape_reader *reader, struct slice rest,
                              enum settings_pick pick)
{
    rest = slice_drop(rest, find_any(rest, "?;#"));
    /* Drivers take a later hash sign for a part of the password. */
    (void)report_settings(reader, slice_drop(rest, 1),
                          slice_starts_with(rest, SLICE(";")) ? ';' : '&', pick);
}

static struct slice without_extension(struct slice segment)
{
    size_t length = after_last(segment, '.').length + 1;
    return length <= EXTENSION_MAX && segment.length >= length + SHAPE_PRIVATE_MIN
               ? slice_take(segment, segment.length - length)
               : segment;
}

/* Reports the random segments of a path. Returns the likeliest key among the others. */
static struct slice report_segments(struct shape_reader *reader, struct slice rest)
{
    struct slice last = SLICE("");
    struct slice path = slice_take(rest, find_any(rest, "?;#"));
    while (path.length) {
        struct slice segment = without_extension(slice_cut(&path, '/'));
        /* A UUID is mostly an id, as of a tenant, so it counts only where nothing else does. */
        if (is_key(segment) && !shape_is_uuid(slice_take(segment, find_any(segment, "@"))))
            report_escaped(reader, segment, ESCAPING_PERCENT);
        else if (shape_is_uuid(segment) ||
                 (segment.length >= SHAPE_PRIVATE_MIN && !shape_is_uuid(last)) ||
                 (shape_is_random(segment) && last.length < SHAPE_PRIVATE_MIN))
            last = segment;
    }
    return last;
}

/* Some drivers take settings before any parameter: after a colon, with commas, or in brackets. */
static void report_jdbc_path(struct shape_reader *reader, struct slice rest)
{
    size_t end = find_any(rest, "?;");
    for (size_t at = 1; at < end; at++) {
        if (!slice_starts_with_nocase(slice_drop(rest, at), SLICE("password=")))
            continue;
        char opener = rest.data[at - 1];
        struct slice password = slice_drop(rest, at + sizeof "password=" - 1);
        password = slice_take(password, find_any(password, opener == ':' ? ";" : ",)"));
        report_secret(reader, password);
        at += password.length;
    }
}

/* Empty if the text does not begin with one. A random password may hold "://" too. */
static struct slice scheme_of(struct slice text)
{
    size_t length = 0;
    bool has_capitals = false;
    for (; length < text.length && length < SCHEME_LENGTH_MAX; length++) {
        struct slice scheme = slice_take(text, length);
        if (slice_starts_with(slice_drop(text, length), SLICE("://")))
            return has_capitals && shape_is_random(scheme) ? SLICE("") : scheme;
        if (!ascii_is_alnum(text.data[length]) && !ascii_is_one_of(text.data[length], "+-._:${}"))
            break;
        has_capitals |= ascii_lower(text.data[length]) != text.data[length];
    }
    return SLICE("");
}

static void report_url(struct shape_reader *reader, struct slice text)
{
    struct slice scheme = scheme_of(text);
    struct slice rest = slice_drop(text, scheme.length + sizeof "://" - 1);
    size_t before = reader->parts;
    size_t end = find_credentials_end(rest);
    if (end < rest.length) {
        struct slice password = slice_take(rest, end);
        struct slice user = slice_cut(&password, ':');
        report_login(reader, user, password, ESCAPING_PERCENT);
        rest = slice_drop(rest, end + 1);
    }
    if (slice_starts_with_nocase(scheme, SLICE("jdbc:")))
        report_jdbc_path(reader, rest);
    report_parameters(reader, rest, PICK_NAMED);
    bool is_web = slice_starts_with_nocase(scheme, SLICE("http")) ||
                  slice_starts_with_nocase(scheme, SLICE("ws"));
    bool is_hook = slice_contains(text, SLICE("hook"));
    struct slice path = slice_drop(rest, take_authority(rest).length);
    if (reader->parts > before) {
        /* Where only a short part was named, even an id may be the key, as `appid` often is. */
        report_parameters(reader, rest,
                          is_web && !reader->shape.has_long_part ? PICK_RANDOM : PICK_REST);
        if (is_hook)
            (void)report_segments(reader, path);
        return;
    }
    if (reader->is_in_public && !is_hook)
        return;
    reader->shape.is_address |= reader->depth == 1;
    /* A webhook's address is its own key. */
    struct slice last = report_segments(reader, path);
    if (reader->parts == before)
        report_parameters(reader, path, PICK_RANDOM);
    if (reader->parts == before && is_web)
        report_escaped(reader, last, ESCAPING_PERCENT);
}

/* A list of addresses may give each its own password. */
bool read_url(struct shape_reader *reader, struct slice text)
{
    if (!scheme_of(text).length)
        return false;
    size_t start = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (!ascii_is_one_of(text.data[at], ",; \n") || !scheme_of(slice_drop(text, at + 1)).length)
            continue;
        report_url(reader, slice_drop(slice_take(text, at - (text.data[at - 1] == ',')), start));
        start = at + 1;
    }
    report_url(reader, slice_drop(text, start));
    return true;
}

/* Go's `user:password@tcp(host)/name`, and Oracle's `user/password@host`, also after `jdbc:`. */
bool read_dsn(struct shape_reader *reader, struct slice text)
{
    bool is_jdbc = slice_starts_with_nocase(text, SLICE("jdbc:oracle:"));
    for (int i = 0; is_jdbc && i < 3; i++)
        (void)slice_cut(&text, ':');
    size_t split = find_any(text, ":/");
    struct slice user = slice_take(text, split);
    struct slice rest = slice_drop(text, split + 1);
    size_t query = slice_find(rest, SLICE(")/"));
    struct slice address = after_last(slice_take(rest, query), '@');
    if (address.length == query || !shape_is_made_of(user, "-_.@$#"))
        return false;
    struct slice password = slice_take(rest, query - address.length - 1);
    address = slice_drop(rest, password.length + 1);
    /* A random password may hold these signs too, but hardly around a name and an address. */
    struct slice host = slice_take(address, find_any(address, "/?"));
    bool has_user =
        is_name(user) || slice_equal(user, SLICE("sa")) || password.length >= SHAPE_PRIVATE_MIN;
    bool has_host =
        is_hosts(host) && (!host.length || is_name(slice_take(host, find_any(host, ".:"))) ||
                           slice_contains(host, SLICE(":")) || !shape_is_random(host));
    struct slice path = slice_drop(slice_take(address, find_any(address, "?")), host.length);
    bool has_path = shape_is_made_of(path, "/-_.") && !shape_is_random(path);
    bool is_plain =
        slice_starts_with(address, SLICE("tcp(")) || slice_starts_with(address, SLICE("unix(")) ||
        (has_user && has_host && has_path && password.length >= SECRET_LENGTH_MIN &&
         host.length + path.length >= SECRET_LENGTH_MIN &&
         (path.length || find_any(host, ".:") < host.length || text.data[split] == '/'));
    if (!is_jdbc && !is_plain)
        return false;
    if (password.length > 2 && password.data[0] == '"' && slice_ends_with(password, SLICE("\"")))
        password = slice_drop(slice_take(password, password.length - 1), 1);
    report_secret(reader, password);
    report_parameters(reader, address, PICK_NAMED);
    return true;
}
