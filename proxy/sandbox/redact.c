#include "proxy/sandbox/redact.h"

#include <fnmatch.h>
#include <string.h>

#include "proxy/preset/dotenv.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/scan/detect.h"
#include "tokenizer/shape/shape.h"

enum {
    /* Masking takes many times a text's size, so a long one is done in windows that overlap. */
    MASK_WINDOW = 512 * 1024,
    MASK_OVERLAP = 4 * SECRET_LENGTH_MAX,
};

static const char *const dotenv_names[] = {".env", ".env[._-]*", "*.env", ".envrc*", ".dev.vars*",
                                           /* and as editors keep copies of them */
                                           "*.env~", "#.env*#", "..env*.sw?", NULL};
static const char *const template_names[] = {"*example*", "*sample*", "*template*", "*.dist", NULL};

/* The parts of a secret that is not static are only masked. */
static void put_placeholders(const struct snapshot *snapshot, struct buffer *text)
{
    const struct secret_records *secrets = snapshot_secrets(snapshot);
    for (size_t i = 0; i < secrets->count; i++) {
        const struct secret_record *secret = &secrets->items[i];
        const struct secret *value = snapshot_secret_value(snapshot, slice_of(secret->record.name));
        if (value && shape_is_guardable(value))
            secret_replace(text, value, slice_of(secret->placeholder));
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

void judge_release(struct judge *judge)
{
    suspects_release(&judge->suspects);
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
    for (size_t i = 0; i < value.length; i++) {
        if (bytes[i] == value.data[i])
            continue;
        size_t start = i;
        while (start &&
               (ascii_is_alnum(bytes[start - 1]) || ascii_is_one_of(bytes[start - 1], "_-")))
            start--;
        blank_out(bytes, start, i + 1);
    }
    const struct secret_records *secrets = snapshot_secrets(snapshot);
    for (size_t i = 0; i < secrets->count; i++) {
        struct slice placeholder = slice_of(secrets->items[i].placeholder);
        for (size_t at = 0; (at = slice_find(buffer_view(rest), placeholder)) < value.length;)
            blank_out(bytes, at, at + placeholder.length);
    }
    return !slice_equal(buffer_view(rest), value);
}

void judge_note(struct judge *judge, struct slice name, struct slice value)
{
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(value.length);
    if (suspects_name_is_secret(&judge->suspects, name, value) &&
        !copy_rest(judge->snapshot, value, &rest))
        suspects_add(&judge->suspects, value);
}

bool judge_is_secret(const struct judge *judge, struct slice name, struct slice value)
{
    /* A registered secret in the value accounts for the name. */
    SCOPED(buffer_release) struct buffer rest = BUFFER_UP_TO(value.length);
    if (copy_rest(judge->snapshot, value, &rest))
        return suspects_text_is_secret(&judge->suspects, buffer_view(&rest));
    return suspects_name_is_secret(&judge->suspects, name, value) ||
           suspects_text_is_secret(&judge->suspects, value);
}

static bool is_among(const char *name, const char *const *globs)
{
    while (*globs && fnmatch(*globs, name, FNM_CASEFOLD) != 0)
        globs++;
    return *globs != NULL;
}

bool redact_is_dotenv(const char *name)
{
    return (strcasestr(name, ".env") || strcasestr(name, ".vars")) && is_among(name, dotenv_names);
}

/* A line that is no assignment, as the shell code of an .envrc, comes out as a comment. */
static bool next_entry(struct dotenv_reader *reader, struct dotenv_entry *entry)
{
    struct error ignored;
    if (!reader->rest.length)
        return false;
    if (!dotenv_read(reader, entry, &ignored))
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

static void paint_entry(const struct judge *judge, const struct dotenv_entry *entry,
                        struct slice original, struct buffer *text)
{
    if (entry->name.length && suspicion_of_text(entry->name))
        paint(text, original, entry->name);
    if (entry->value.length && judge_is_secret(judge, entry->name, entry->value))
        paint(text, original, entry->value);
    struct slice tail = slice_trim(entry->tail);
    if (!tail.length || !judge_is_secret(judge, SLICE(""), tail))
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
    if (name && is_among(name, template_names)) {
        const struct scan_rules rules = {.shared = snapshot_matcher(snapshot),
                                         .credentials = CREDENTIALS_REFUSED};
        if (!credential_refuses(&rules, (struct credential_window){.text = original}))
            return REDACTION_NONE;
    }
    SCOPED(judge_release) struct judge judge = {snapshot, {.preset_list = preset_list}};
    struct dotenv_entry entry;
    for (struct dotenv_reader reader = {original, 1}; next_entry(&reader, &entry);)
        judge_note(&judge, entry.name, entry.value);
    for (struct dotenv_reader reader = {original, 1}; next_entry(&reader, &entry);)
        paint_entry(&judge, &entry, original, text);
    return slice_equal(buffer_view(text), original) ? REDACTION_NONE : REDACTION_MADE;
}
