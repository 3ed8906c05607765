#include "tokenizer/base/glob.h"

#include "tokenizer/base/ascii.h"

#define ANY_SEGMENTS SLICE("**/")

static bool check_character(struct slice rest, struct error *error)
{
    char c = rest.data[0];
    if (c == '?' || c == '#')
        return error_set(error, "only the path is matched, so it cannot hold '%c': end it there",
                         c);
    if (c <= ' ' || c > '~')
        return error_set(error, "percent-encode spaces and what is not ASCII in a path, and give "
                                "each pattern by itself");
    if (c == '%' &&
        (rest.length < 3 || ascii_hex_value(rest.data[1]) < 0 || ascii_hex_value(rest.data[2]) < 0))
        return error_set(error, "a %% in a path needs two hex digits");
    if (slice_starts_with(rest, SLICE("***")) || slice_starts_with_nocase(rest, SLICE("%2a")))
        return error_set(error, "the wildcards in a path are * and **, and cannot be escaped");
    if (c == '\\' || slice_starts_with(rest, SLICE("//")))
        return error_set(error, "a path cannot hold a backslash or a doubled slash");
    return true;
}

bool glob_check(struct slice glob, struct error *error)
{
    if (!slice_starts_with(glob, SLICE("/")))
        return error_set(error, "a path starts with a slash");
    if (glob.length > GLOB_LENGTH_MAX)
        return error_set(error, "a path is at most %d characters long", GLOB_LENGTH_MAX);
    for (size_t i = 0; i < glob.length; i++) {
        if (!check_character(slice_drop(glob, i), error))
            return false;
    }
    while (glob.length) {
        struct slice segment = slice_cut(&glob, '/');
        if (slice_equal(segment, SLICE(".")) || slice_equal(segment, SLICE("..")))
            return error_set(error, "a path cannot hold . or .. as a segment");
    }
    return true;
}

/* The positions in the glob that the path so far can have led to. Only [low, high] is defined. */
struct positions {
    bool live[GLOB_LENGTH_MAX + 1];
    size_t low, high;
};

static bool is_star(struct slice glob, size_t at)
{
    return at < glob.length && glob.data[at] == '*';
}

/* The lowest position arrives first. A star may match nothing, so it opens the next one too. */
static void reach(struct positions *positions, struct slice glob, size_t at)
{
    if (positions->low > positions->high)
        positions->low = positions->high = at;
    for (; positions->high < at; positions->high++)
        positions->live[positions->high + 1] = false;
    positions->live[at] = true;
    while (is_star(glob, at))
        positions->live[++at] = true;
    if (at > positions->high)
        positions->high = at;
}

static void empty(struct positions *positions)
{
    positions->low = 1;
    positions->high = 0;
}

enum leniency {
    LENIENCY_NONE,
    LENIENCY_CASE,
    LENIENCY_BROAD, /* also, a segment that is two stars may stand for no segment at all */
};

static void step(const struct positions *from, struct positions *to, struct slice glob, char c,
                 bool separates, enum leniency leniency)
{
    empty(to);
    for (size_t at = from->low; at <= from->high && at < glob.length; at++) {
        if (!from->live[at])
            continue;
        char wanted = glob.data[at];
        if (wanted == '*') {
            if (!separates || is_star(glob, at + 1))
                reach(to, glob, at);
        } else if (leniency ? ascii_lower(wanted) == ascii_lower(c) : wanted == c) {
            size_t next = at + 1;
            reach(to, glob, next);
            while (leniency == LENIENCY_BROAD && c == '/' &&
                   slice_starts_with(slice_drop(glob, next), ANY_SEGMENTS)) {
                next += ANY_SEGMENTS.length;
                reach(to, glob, next);
            }
        }
    }
}

/* Without `separators`, a slash alone is one. */
static bool is_separator(char c, const char *separators)
{
    if (!separators)
        return c == '/';
    return separators[0] && (ascii_is_control(c) || ascii_is_one_of(c, separators));
}

static bool match(struct slice glob, struct slice path, const char *separators, bool ignore_case)
{
    if (glob.length > GLOB_LENGTH_MAX)
        return false;
    struct positions sets[2];
    struct positions *now = &sets[0];
    empty(&sets[0]);
    empty(&sets[1]);
    reach(now, glob, 0);
    for (size_t i = 0; i < path.length; i++) {
        struct positions *next = &sets[(i + 1) % 2];
        step(now, next, glob, path.data[i], is_separator(path.data[i], separators),
             ignore_case ? LENIENCY_CASE : LENIENCY_NONE);
        if (next->low > next->high)
            return false;
        now = next;
    }
    return now->high == glob.length;
}

bool glob_matches(struct slice glob, struct slice path, bool ignore_case)
{
    return match(glob, path, NULL, ignore_case);
}

static bool is_complete(const struct positions *positions, struct slice glob)
{
    return positions->low <= positions->high && positions->high == glob.length;
}

bool glob_matches_start(struct slice glob, struct slice path, glob_end_test *may_end,
                        const void *context)
{
    if (glob.length > GLOB_LENGTH_MAX)
        return false;
    struct positions sets[2];
    empty(&sets[0]);
    reach(&sets[0], glob, 0);
    for (size_t i = 0;; i++) {
        const struct positions *now = &sets[i % 2];
        struct positions *next = &sets[(i + 1) % 2];
        if (may_end(context, i)) {
            step(now, next, glob, '/', true, LENIENCY_BROAD);
            if (is_complete(now, glob) || is_complete(next, glob))
                return true;
        }
        if (i == path.length)
            return false;
        step(now, next, glob, path.data[i], path.data[i] == '/', LENIENCY_BROAD);
        if (next->low > next->high)
            return false;
    }
}

bool glob_matches_text(struct slice glob, struct slice text, const char *separators)
{
    return match(glob, text, separators ? separators : "", false);
}

bool glob_matches_name(struct slice glob, struct slice name, bool ignore_case)
{
    return match(glob, name, "", ignore_case);
}
