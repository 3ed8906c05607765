#include "proxy/sandbox/git_config.h"

#include <fnmatch.h>
#include <string.h>

#include "proxy/sandbox/paths.h"
#include "tokenizer/base/ascii.h"

/*
 * What git writes when it clones and branches, and common choices. None names a program or a file.
 */
/* clang-format off */
static const char *const harmless[] = {
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates",
    "core.ignorecase", "core.precomposeunicode", "core.symlinks", "core.autocrlf", "core.eol",
    "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "extensions.*",
    "user.name", "user.email", "commit.gpgsign", "pull.rebase", "pull.ff", "push.default",
    "push.autosetupremote", "init.defaultbranch", "lfs.repositoryformatversion", "lfs.*.access",
    "remote.pushdefault", "remote.*.fetch", "remote.*.tagopt", "remote.*.mirror", "remote.*.promisor",
    "remote.*.partialclonefilter", "remote.*.gh-resolved", "submodule.active", "submodule.*.active",
    "branch.*.merge", "branch.*.rebase", "branch.*.description", "branch.*merge-base",
    "color.*", "advice.*", "merge.ff", "merge.conflictstyle", "diff.renames", "diff.algorithm", "rerere.*",
    "rebase.auto*", "fetch.prune", "gc.auto", "maintenance.auto", "core.quotepath", "tag.gpgsign", NULL,
};
/* These name another repository. One on this computer has hooks of its own, which a push runs. */
static const char *const remotes[] = {
    "remote.*.url", "remote.*.pushurl", "submodule.*.url", "branch.*.remote", "branch.*.pushremote", NULL,
};
/* clang-format on */

struct git_config git_config_start(struct slice text)
{
    const struct slice mark = SLICE("\xef\xbb\xbf");
    return (struct git_config){
        .name = BUFFER_UP_TO(GIT_CONFIG_MAX),
        .value = BUFFER_UP_TO(GIT_CONFIG_MAX),
        .rest = slice_drop(text, slice_starts_with(text, mark) ? mark.length : 0),
        /* git would end a name at a NUL, and so see another setting than we do. */
        .is_broken = slice_contains(text, SLICE("\0")),
    };
}

void git_config_release(struct git_config *config)
{
    buffer_release(&config->name);
    buffer_release(&config->value);
}

/* The end of the text, and CRLF, read as a newline. */
static char peek(struct slice text)
{
    return (char)(!text.length || slice_starts_with(text, SLICE("\r\n")) ? '\n' : text.data[0]);
}

static char take(struct slice *text)
{
    char c = peek(*text);
    *text = slice_drop(*text, slice_starts_with(*text, SLICE("\r\n")) ? 2 : 1);
    return c;
}

static bool is_blank(char c)
{
    return ascii_is_one_of(c, " \t\r");
}

static void take_name(struct slice *text, const char *others, struct buffer *name)
{
    while (ascii_is_alnum(peek(*text)) || ascii_is_one_of(peek(*text), others))
        buffer_append_byte(name, ascii_lower(take(text)));
    while (ascii_is_one_of(peek(*text), " \t"))
        take(text);
}

static bool take_section(struct slice *text, struct buffer *name)
{
    buffer_clear(name);
    take_name(text, "-.", name);
    char c = take(text);
    if (c != '"')
        return c == ']' && buffer_length(name);
    buffer_append_byte(name, '.');
    while ((c = take(text)) != '"') {
        c = (char)(c == '\\' ? take(text) : c);
        if (c == '\n')
            return false;
        buffer_append_byte(name, c);
    }
    return take(text) == ']';
}

static bool take_escape(struct slice *text, struct buffer *value)
{
    static const char written[] = "ntb\\\"";
    static const char meant[] = "\n\t\b\\\"";
    char c = take(text);
    const char *found = strchr(written, c);
    if (found)
        buffer_append_byte(value, meant[found - written]);
    return found || c == '\n';
}

/* It stops at the newline that ends the value. */
static bool take_value(struct slice *text, struct buffer *value)
{
    bool is_quoted = false;
    size_t kept = 0; /* the length without the blanks at its end */
    while (peek(*text) != '\n') {
        char c = take(text);
        if (!is_quoted && ascii_is_one_of(c, "#;")) {
            while (peek(*text) != '\n')
                take(text);
            break;
        }
        if (c == '"')
            is_quoted = !is_quoted;
        else if (c == '\\' && !take_escape(text, value))
            return false;
        else if (c != '\\' && (is_quoted || !is_blank(c) || buffer_length(value)))
            buffer_append_byte(value, c);
        kept = is_quoted || !is_blank(c) ? buffer_length(value) : kept;
    }
    buffer_truncate(value, kept);
    return !is_quoted;
}

static bool take_setting(struct git_config *config, struct slice *text)
{
    buffer_truncate(&config->name, config->section_length);
    buffer_append_byte(&config->name, '.');
    buffer_clear(&config->value);
    take_name(text, "-", &config->name);
    if (peek(*text) == '\n')
        buffer_append_text(&config->value, "true");
    else if (take(text) != '=' || !take_value(text, &config->value))
        return false;
    config->written = slice_take(config->rest, config->rest.length - text->length);
    return !config->name.failed && !config->value.failed;
}

bool git_config_next(struct git_config *config)
{
    while (config->rest.length && !config->is_broken) {
        struct slice text = config->rest;
        char c = peek(text);
        bool is_setting = ascii_is_letter(c);
        if (is_setting) {
            config->is_broken = !take_setting(config, &text);
        } else if (take(&text) == '[') {
            config->is_broken = !take_section(&text, &config->name);
            config->section_length = buffer_length(&config->name);
        } else if (ascii_is_one_of(c, "#;")) {
            (void)slice_cut(&text, '\n');
        } else {
            config->is_broken = !is_blank(c) && c != '\n';
        }
        if (config->is_broken)
            break;
        config->rest = text;
        if (is_setting)
            return true;
    }
    return false;
}

bool git_config_is(struct git_config *config, const char *glob)
{
    return fnmatch(glob, buffer_string(&config->name), 0) == 0;
}

enum git_risk git_config_risk(struct git_config *config)
{
    /* Older versions of git read these as blanks, and so would see another path than we do. */
    if (strpbrk(buffer_string(&config->value), "\t\r"))
        return GIT_UNKNOWN;
    if (!name_fits_any(buffer_string(&config->name), remotes, 0))
        return name_fits_any(buffer_string(&config->name), harmless, 0) ? GIT_HARMLESS
                                                                        : GIT_UNKNOWN;
    /* As git does, we take a colon before any slash for a scheme's or that of user@host:path. */
    struct slice url = buffer_view(&config->value);
    struct slice head = slice_take(url, slice_find_byte(url, '/'));
    if (slice_contains(head, SLICE("::")) || slice_starts_with(head, SLICE("file:")) ||
        slice_starts_with(head, SLICE("~")))
        return GIT_UNKNOWN;
    return slice_contains(head, SLICE(":")) ? GIT_HARMLESS : GIT_LOCAL_REMOTE;
}

void git_config_append_pair(const struct git_config *config, struct buffer *out)
{
    buffer_append(out, buffer_view(&config->name));
    buffer_append_byte(out, '=');
    buffer_append(out, buffer_view(&config->value));
}

static void append_quoted(struct buffer *out, struct slice text)
{
    buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_is_one_of(text.data[i], "\"\\\n"))
            buffer_append_byte(out, '\\');
        buffer_append_byte(out, (char)(text.data[i] == '\n' ? 'n' : text.data[i]));
    }
    buffer_append_byte(out, '"');
}

void git_config_append(struct buffer *out, struct slice setting)
{
    struct slice name = slice_cut(&setting, '=');
    struct slice section = slice_cut(&name, '.');
    const char *dot = name.length ? memrchr(name.data, '.', name.length) : NULL;
    buffer_printf(out, "[%.*s%s", SLICE_ARGS(section), dot ? " " : "");
    if (dot) {
        append_quoted(out, slice_take(name, (size_t)(dot - name.data)));
        name = slice_drop(name, (size_t)(dot - name.data) + 1);
    }
    buffer_printf(out, "]\n\t%.*s = ", SLICE_ARGS(name));
    append_quoted(out, setting);
    buffer_append_byte(out, '\n');
}
