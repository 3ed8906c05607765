#include "proxy/sandbox/redact.h"

#include <fnmatch.h>
#include <string.h>

#include "proxy/preset/dotenv.h"
#include "proxy/sandbox/paths.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"

enum {
    /* Masking takes many times a text's size, so a long one is done in windows that overlap. */
    MASK_WINDOW = 512 * 1024,
    MASK_OVERLAP = 4 * SECRET_LENGTH_MAX,
};

static const char *const dotenv_names[] = {".env", ".env[._-]*", "*.env", ".envrc*", ".dev.vars*",
                                           /* and as editors keep copies of them */
                                           "*.env~", "#.env*#", "..env*.sw?", NULL};
static const char *const template_names[] = {"*example*", "*sample*", "*template*", "*.dist", NULL};

struct secret_lookup {
    const struct snapshot *snapshot;
    struct slice text;
    const struct secret_record *found;
};

/* Of two with one value, the first by name is taken, so that every run takes the same. */
static void match_secret(void *context, const struct secret_record *secret)
{
    struct secret_lookup *lookup = context;
    if ((secret_equal_bytes(secret->value, lookup->text) ||
         slice_equal(lookup->text, slice_of(secret->placeholder))) &&
        snapshot_secret_value(lookup->snapshot, slice_of(secret->record.name)) &&
        (!lookup->found || strcmp(secret->record.name, lookup->found->record.name) < 0))
        lookup->found = secret;
}

const struct secret_record *redact_find_secret(const struct snapshot *snapshot, struct slice text)
{
    struct secret_lookup lookup = {snapshot, text, NULL};
    snapshot_each_secret(snapshot, match_secret, &lookup);
    return lookup.found;
}

/* A secret that is left out for want of memory is still masked afterwards. */
static void add_name(void *names, const struct secret_record *secret)
{
    (void)!text_list_append(names, secret->record.name);
}

/*
 * The parts of a secret that is not static are only masked. One value may hold another, so they are
 * replaced in order of name, which gives the same text in every run.
 */
static void put_placeholders(const struct snapshot *snapshot, struct buffer *text)
{
    SCOPED(text_list_clear) struct text_list names = {0};
    snapshot_each_secret(snapshot, add_name, &names);
    text_list_sort(&names);
    for (size_t i = 0; i < names.count; i++) {
        const struct slice name = slice_of(names.items[i]);
        const struct secret *value = snapshot_secret_value(snapshot, name);
        if (value && shape_is_guardable(value))
            secret_replace(text, value, snapshot_credential(snapshot, name)->placeholder);
    }
}

static bool mask(const struct snapshot *snapshot, struct buffer *text)
{
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot)};
    for (size_t at = 0; at < buffer_length(text); at += MASK_WINDOW) {
        struct slice window =
            slice_take(slice_drop(buffer_view(text), at), MASK_WINDOW + MASK_OVERLAP);
        if (scan_mask(&rules, buffer_bytes(text) + at, window.length) == SCAN_FAILED)
            return false;
    }
    return !text->failed;
}

enum redaction redact_registered(const struct snapshot *snapshot, struct buffer *text)
{
    const struct scan_rules rules = {.shared = snapshot_matcher(snapshot)};
    if (text->failed)
        return REDACTION_FAILED;
    if (scan_text(&rules, buffer_view(text)) == SCAN_CLEAN)
        return REDACTION_NONE;
    /* A placeholder may have another length, which would break a binary file. */
    if (!slice_contains(buffer_view(text), SLICE("\0")))
        put_placeholders(snapshot, text);
    return mask(snapshot, text) ? REDACTION_MADE : REDACTION_FAILED;
}

void setting_filter_release(struct setting_filter *filter)
{
    suspects_release(&filter->suspects);
}

/* With the `password=` or `user:` that leads up to it, which alone would look like a secret too. */
static void blank_out(char *text, size_t start, size_t end)
{
    while (start && ascii_is_one_of(text[start - 1], "=: \"'"))
        start--;
    memset(text + start, ' ', end - start);
}

/* Copies the value without its registered secrets and placeholders. False if it has none. */
static bool copy_rest(const struct snapshot *snapshot, struct slice value, struct buffer *rest)
{
    buffer_append(rest, value);
    if (!value.length || !mask(snapshot, rest))
        return false;
    char *bytes = buffer_bytes(rest);
    struct slice unread = buffer_view(rest);
    for (const struct credential *found; (found = snapshot_next_placeholder(snapshot, &unread));) {
        size_t end = value.length - unread.length;
        blank_out(bytes,
                  end - placeholder_length_at_end((struct slice){bytes, end}, found->placeholder),
                  end);
    }
    /* What else has changed is a mask. The secret may end in the very letter that fills that. */
    for (size_t i = 0; i < value.length; i++) {
        if (bytes[i] == value.data[i] || bytes[i] == ' ')
            continue;
        size_t start = i;
        while (start &&
               (ascii_is_alnum(bytes[start - 1]) || ascii_is_one_of(bytes[start - 1], "_-")))
            start--;
        while (i + 1 < value.length && bytes[i + 1] == bytes[i])
            i++;
        blank_out(bytes, start, i + 1);
    }
    return !slice_equal(buffer_view(rest), value);
}

void setting_filter_note(struct setting_filter *filter, struct slice name, struct slice value)
{
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(value.length);
    if (suspects_name_is_secret(&filter->suspects, name, value) &&
        !copy_rest(filter->snapshot, value, &rest))
        suspects_add(&filter->suspects, value);
}

bool setting_filter_is_secret(const struct setting_filter *filter, struct slice name,
                              struct slice value)
{
    /* A registered secret in the value accounts for the name. */
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(value.length);
    if (copy_rest(filter->snapshot, value, &rest))
        return suspects_text_is_secret(&filter->suspects, buffer_view(&rest));
    return suspects_name_is_secret(&filter->suspects, name, value) ||
           suspects_text_is_secret(&filter->suspects, value);
}

bool redact_is_dotenv(const char *name)
{
    return (strcasestr(name, ".env") || strcasestr(name, ".vars")) &&
           name_fits_any(name, dotenv_names, FNM_CASEFOLD);
}

/* A line that is no assignment, as the shell code of an .envrc, comes out as a comment. */
static bool next_entry(struct dotenv_reader *reader, struct dotenv_entry *entry)
{
    if (!reader->rest.length)
        return false;
    if (!dotenv_read(reader, entry, ERROR_IGNORED))
        *entry = (struct dotenv_entry){.tail = slice_cut(&reader->rest, '\n')};
    return true;
}

/* `part` lies in `original`, of which `text` is a copy. Lines and comment marks stay. */
static void paint(struct buffer *text, struct slice original, struct slice part)
{
    char *bytes = buffer_bytes(text) + (part.data - original.data);
    for (size_t i = 0; i < part.length; i++)
        bytes[i] = bytes[i] == '\n' ? '\n' : 'X';
}

static void paint_entry(const struct setting_filter *filter, const struct dotenv_entry *entry,
                        struct slice original, struct buffer *text)
{
    if (entry->name.length && secret_guess_by_text(entry->name))
        paint(text, original, entry->name);
    if (entry->value.length && setting_filter_is_secret(filter, entry->name, entry->value))
        paint(text, original, entry->value);
    struct slice tail = slice_trim(entry->tail);
    if (!tail.length || !setting_filter_is_secret(filter, SLICE(""), tail))
        return;
    paint(text, original, tail);
    buffer_bytes(text)[tail.data - original.data] = '#';
}

enum redaction redact_dotenv(const struct snapshot *snapshot, const struct preset_list *preset_list,
                             const char *name, struct buffer *text)
{
    SCOPED(buffer_release) struct buffer copy = BUFFER_UP_TO(text->limit);
    buffer_append(&copy, buffer_view(text));
    struct slice original = buffer_view(&copy);
    if (copy.failed || !original.length)
        return copy.failed ? REDACTION_FAILED : REDACTION_NONE;
    if (name && name_fits_any(name, template_names, FNM_CASEFOLD)) {
        const struct scan_rules rules = {.shared = snapshot_matcher(snapshot),
                                         .credentials = CREDENTIALS_REFUSED};
        if (!detect_refuses(&rules, (struct detect_window){.text = original}))
            return REDACTION_NONE;
    }
    SCOPED(setting_filter_release)
    struct setting_filter filter = {snapshot, {.preset_list = preset_list}};
    struct dotenv_entry entry;
    for (struct dotenv_reader reader = {original, 1}; next_entry(&reader, &entry);)
        setting_filter_note(&filter, entry.name, entry.value);
    for (struct dotenv_reader reader = {original, 1}; next_entry(&reader, &entry);)
        paint_entry(&filter, &entry, original, text);
    return slice_equal(buffer_view(text), original) ? REDACTION_NONE : REDACTION_MADE;
}
