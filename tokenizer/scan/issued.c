#include "tokenizer/scan/issued.h"

#include "tokenizer/base/ascii.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/scan/scan.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/slot.h"

struct issued_search {
    struct issued *issued;
    struct slice text;
    size_t field;
    const char *problem; /* the first */
};

struct slice issued_field_name(struct slice pointer)
{
    while (slice_contains(pointer, SLICE("/")))
        slice_cut(&pointer, '/');
    return pointer;
}

/* RFC 6749 appendix A.12. Anything else could not go into a header. */
static bool is_visible(struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    }
    return true;
}

static const char *take_value(struct issued_search *search, struct slice written,
                              const struct buffer *decoded)
{
    struct issued *issued = search->issued;
    struct issued_field *field = &issued->fields[search->field];
    struct slice value = buffer_view(decoded);
    size_t offset = (size_t)(written.data - search->text.data);
    for (size_t i = 0; i < issued->place_count; i++) {
        if (issued->places[i].offset == offset) /* two pointers name one place */
            return NULL;
    }
    if (decoded->failed || value.length < SECRET_LENGTH_MIN || !is_visible(value))
        return "a token is not 4 bytes to 16 KiB of printable ASCII";
    if (field->value && !slice_equal(secret_expose(field->value), value))
        return "a field is there twice, with different values";
    if (!field->value) {
        field->value = secret_new(value);
        if (!field->value)
            return "there is no memory for a token";
        issued->value_count++;
    }
    if (issued->place_count == ISSUED_PLACES_MAX)
        return "its fields are repeated too often";
    size_t at = issued->place_count++;
    for (; at && issued->places[at - 1].offset > offset; at--)
        issued->places[at] = issued->places[at - 1];
    issued->places[at] = (struct issued_place){offset, written.length, search->field};
    return NULL;
}

/* A key in another case counts, since some clients read it. */
static void visit_json_value(void *context, struct slice value, bool exact)
{
    (void)exact;
    struct issued_search *search = context;
    if (search->problem || slice_equal(value, SLICE("null")) || slice_equal(value, SLICE("\"\"")))
        return;
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    search->problem = json_unquote(&decoded, value) ? take_value(search, value, &decoded)
                                                    : "a token's field is not a string";
}

static void note_container(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(bool *)context = ascii_is_one_of(value.data[0], "{[");
}

static struct slice without_line_end(struct slice text)
{
    while (text.length && ascii_is_one_of(text.data[text.length - 1], "\r\n"))
        text.length--;
    return text;
}

/* Padded base64 is no form, though it has an equals sign. */
static bool is_form(struct slice text)
{
    struct slice rest = without_line_end(text);
    if (!is_visible(rest) || !slice_contains(slice_take(rest, rest.length - 2), SLICE("=")))
        return false;
    while (rest.length) {
        struct slice pair = slice_cut(&rest, '&');
        struct slice name = slice_take(pair, slice_find_byte(pair, '='));
        if (pair.length &&
            (name.length == pair.length || !name.length || !shape_is_made_of(name, "_-.%[]")))
            return false;
    }
    return true;
}

static void search_form(struct issued_search *search)
{
    struct slice wanted = issued_field_name(search->issued->fields[search->field].pointer);
    struct slice rest = without_line_end(search->text);
    SCOPED(buffer_release) struct buffer decoded = BUFFER_UP_TO(SECRET_LENGTH_MAX);
    for (struct field pair; !search->problem && slot_next_parameter(&rest, &pair);) {
        buffer_clear(&decoded);
        slot_decode_parameter(&decoded, pair.name);
        if (!pair.value.length || !slice_equal_nocase(buffer_view(&decoded), wanted))
            continue;
        buffer_clear(&decoded);
        slot_decode_parameter(&decoded, pair.value);
        search->problem = take_value(search, pair.value, &decoded);
    }
}

/* Whether the text starts as in `": "TOKEN`, `=TOKEN` or `>TOKEN`. */
static bool assigns_token(struct slice text, const struct issued_body *body)
{
    bool assigns = false;
    for (; text.length && ascii_is_one_of(text.data[0], "\"'\\:=> \t\r\n");
         text = slice_drop(text, 1))
        assigns |= ascii_is_one_of(text.data[0], ":=>");
    for (size_t i = 0; i < body->carried_count; i++) {
        const struct secret *value = body->carried[i].value;
        if (value && slice_starts_with(text, secret_expose(value)))
            return false;
    }
    return assigns && text.length >= SHAPE_PRIVATE_MIN &&
           shape_is_made_of(slice_take(text, SHAPE_PRIVATE_MIN), "-._~+/%\\|!*");
}

/* For an envelope, XML, or JSON that breaks off. */
static bool names_token(const struct issued *issued, const struct issued_body *body)
{
    for (size_t i = 0; i < issued->field_count; i++) {
        struct slice name = issued_field_name(issued->fields[i].pointer);
        for (struct slice rest = body->text; rest.length; rest = slice_drop(rest, 1)) {
            if (slice_starts_with_nocase(rest, name) &&
                assigns_token(slice_drop(rest, name.length), body))
                return true;
        }
    }
    return false;
}

const char *issued_find(struct issued *issued, struct issued_body body)
{
    if (!without_line_end(body.text).length)
        return NULL;
    /* Only an object or an array counts. A lone string is JSON too, and may well be the token. */
    bool is_container = false;
    bool json = json_locate(body.text, SLICE(""), note_container, &is_container) && is_container;
    issued->is_form = !json && is_form(body.text);
    struct issued_search search = {.issued = issued, .text = body.text};
    for (; !search.problem && search.field < issued->field_count; search.field++) {
        struct slice pointer = issued->fields[search.field].pointer;
        if (issued->is_form)
            search_form(&search);
        else if (json && !json_locate(body.text, pointer, visit_json_value, &search))
            search.problem = "it is not valid JSON";
    }
    if (search.problem || issued->value_count)
        return search.problem;

    /* An error may be a page for people, but not in UTF-16 or compressed without saying so. */
    bool readable = json || (issued->is_form && body.claims_form);
    if (!readable && !(body.is_error && shape_is_text(body.text)))
        return "it is neither JSON nor a form";
    return names_token(issued, &body) ? "it seems to hold a token where none is expected" : NULL;
}

void issued_rewrite(const struct issued *issued, struct slice text, struct buffer *out)
{
    size_t done = 0;
    for (size_t i = 0; i < issued->place_count; i++) {
        const struct issued_place *place = &issued->places[i];
        struct slice placeholder = issued->fields[place->field].placeholder;
        buffer_append(out, slice_drop(slice_take(text, place->offset), done));
        if (issued->is_form)
            percent_encode(out, placeholder, "");
        else
            json_append_string(out, placeholder);
        done = place->offset + place->length;
    }
    buffer_append(out, slice_drop(text, done));
}

void issued_release(struct issued *issued)
{
    for (size_t i = 0; i < issued->field_count; i++)
        secret_free(&issued->fields[i].value);
    *issued = (struct issued){0};
}

bool placeholder_may_show_claims(const struct secret *value, const struct matcher *tokens)
{
    struct slice claims = shape_jwt_claims(secret_expose(value));
    return claims.length && shape_is_guardable(value) &&
           scan_text(&(struct scan_rules){.shared = tokens}, claims) == SCAN_CLEAN;
}
