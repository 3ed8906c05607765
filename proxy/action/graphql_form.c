#include "proxy/action/graphql_form.h"

#include "tokenizer/base/ascii.h"

static void emit(struct graphql_form *self, const struct json_node *node, enum json_event_kind kind)
{
    struct json_event event = {kind, node, .key = slice_of(node->key)};
    if (kind == JSON_PIECE)
        event.text = (struct slice){self->text, self->text_length};
    graphql_request_visit(self->request, &event);
}

/* Rack and PHP take ` query`, `[query]` and `query[]` for `query`. */
static void add_to_name(struct graphql_form *self, char c)
{
    bool is_odd = !c || ascii_is_one_of(c, " [].");
    self->is_name_odd |= is_odd;
    self->is_name_over |= is_odd && self->text_length;
    if (!is_odd && !self->is_name_over && self->text_length < sizeof self->text)
        self->text[self->text_length++] = c;
}

static void flush_value(struct graphql_form *self)
{
    if (self->text_length)
        emit(self, self->parameter, JSON_PIECE);
    self->text_length = 0;
}

static void add_byte(struct graphql_form *self, char c)
{
    if (!self->is_in_value) {
        add_to_name(self, c);
        return;
    }
    self->text[self->text_length++] = c;
    if (self->text_length == sizeof self->text)
        flush_value(self);
}

static void end_name(struct graphql_form *self)
{
    const struct slice name = {self->text, self->text_length};
    const struct json_node *node = graphql_form_parameters;
    while (node->key && !slice_equal_nocase(name, slice_of(node->key)))
        node++;
    self->is_in_value = true;
    self->text_length = 0;
    if (!node->key)
        return;
    unsigned bit = 1U << (node - graphql_form_parameters);
    if (self->is_name_odd || self->seen & bit || !slice_equal(name, slice_of(node->key)))
        emit(self, node, JSON_DOUBTFUL_KEY);
    self->seen |= bit;
    self->parameter = node;
}

/* Some servers keep a broken escape, some drop it, and some then leave the value undecoded. */
static void drop_escape(struct graphql_form *self)
{
    for (size_t i = 0; i < self->escape_length; i++)
        add_byte(self, self->escape[i]);
    self->request->seen.is_doubtful |= self->escape_length && self->parameter;
    self->escape_length = 0;
}

static void end_field(struct graphql_form *self)
{
    drop_escape(self);
    if (!self->is_in_value)
        end_name(self);
    if (self->parameter) {
        flush_value(self);
        emit(self, self->parameter, JSON_STRING);
    }
    /* They leave it undecoded too if it is not UTF-8, and it may be another document that way. */
    self->request->seen.is_doubtful |= self->has_raw_brace && self->has_high_escape;
    *self = (struct graphql_form){.request = self->request, .seen = self->seen};
}

static bool continue_escape(struct graphql_form *self, char c)
{
    int digit = ascii_hex_value(c);
    if (digit < 0) {
        drop_escape(self);
    } else if (self->escape_length == 1) {
        self->escape[self->escape_length++] = c;
    } else {
        int byte = ascii_hex_value(self->escape[1]) * 16 + digit;
        self->has_high_escape |= byte >= 0x80 && self->parameter;
        self->escape_length = 0;
        add_byte(self, (char)byte);
    }
    return digit >= 0;
}

static void read_byte(struct graphql_form *self, char c)
{
    if (self->escape_length && continue_escape(self, c))
        return;
    if (c == ';') {
        /* Only some servers end a field here. To the others, the document goes on. */
        if (self->parameter == graphql_form_parameters)
            emit(self, &graphql_opaque_parameter, JSON_STRING);
        self->request->seen.is_doubtful = true;
    }
    if (c == '&' || c == ';') {
        end_field(self);
    } else if (self->is_in_value && !self->parameter) {
        return;
    } else if (c == '=' && !self->is_in_value) {
        end_name(self);
    } else if (c == '%') {
        self->escape[self->escape_length++] = c;
    } else {
        self->has_raw_brace |= c == '{';
        add_byte(self, (char)(c == '+' ? ' ' : c));
    }
}

void graphql_form_feed(struct graphql_form *form, struct slice bytes)
{
    for (size_t i = 0; i < bytes.length; i++)
        read_byte(form, bytes.data[i]);
}

void graphql_form_finish(struct graphql_form *form)
{
    end_field(form);
}
