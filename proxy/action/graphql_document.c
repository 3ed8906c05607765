#include "proxy/action/graphql_document.h"

/* The grammar's symbols. Those below the first are kinds of token. */
enum graphql_symbol {
    /* What may be the next token, in a rule that takes none. */
    OTHERWISE = GRAPHQL_NO_TOKEN,

    DOCUMENT,
    MORE_DEFINITIONS,
    DEFINITION,
    OPERATION_NAME,
    FRAGMENT_NAME,
    ON,
    DESCRIPTION,
    VARIABLES,
    VARIABLE,
    MORE_VARIABLES,
    TYPE,
    BANG,
    DEFAULT,
    SET,
    SELECTION,
    SELECTIONS,
    AFTER_ALIAS,
    AFTER_SPREAD,
    SUBSET,
    DIRECTIVES,
    ARGUMENTS,
    MEMBER,
    MORE_ARGUMENTS,
    MORE_MEMBERS,
    MORE_ELEMENTS,
    VALUE,
    HELD_NAME,
    USED_VARIABLE,

    /* These take no token. They tell of the one that was just taken, or of the held name. */
    DO_QUERY,
    DO_MUTATION,
    DO_SUBSCRIPTION,
    DO_FRAGMENT,
    DO_FAIL,
    DO_HOLD,
    DO_DECLARE,
    DO_START_CONSTANTS,
    DO_END_CONSTANTS,
    DO_SET,
    DO_FIELD,
    DO_END_FIELD,
    DO_SPREAD,
    DO_OBJECT,
    DO_LIST,
    DO_CLOSE,
    DO_STRING,
    DO_NULL,
    DO_OTHER,
    DO_VARIABLE,
};

_Static_assert(DO_VARIABLE <= UINT8_MAX, "a symbol is a byte");

enum {
    CHOICES_MAX = 7,
    SEQUENCE_MAX = 8
};

#define NAME GRAPHQL_NAME
#define RULES(symbol) [(symbol)-DOCUMENT]
#define OPERATION OPERATION_NAME, VARIABLES, DIRECTIVES, SET

/*
 * Section 2 of the specification, so arranged that one token decides. A symbol's first rule that
 * fits takes the token, and puts what follows it in the symbol's place. A selection set may be
 * empty, as graphql-js allows.
 */
static const struct graphql_rule {
    uint8_t token;
    const char *keyword;
    uint8_t then[SEQUENCE_MAX];
} grammar[][CHOICES_MAX] = {
    /* clang-format off */
    RULES(DOCUMENT) = {
        {'{', .then = {DO_QUERY, DO_SET, SELECTIONS, MORE_DEFINITIONS}},
        {OTHERWISE, .then = {DESCRIPTION, DEFINITION, MORE_DEFINITIONS}}},
    RULES(MORE_DEFINITIONS) = {
        {GRAPHQL_END, .then = {0}},
        {OTHERWISE, .then = {DOCUMENT}}},
    RULES(DEFINITION) = {
        {NAME, "query", .then = {DO_QUERY, OPERATION}},
        {NAME, "mutation", .then = {DO_MUTATION, OPERATION}},
        {NAME, "subscription", .then = {DO_SUBSCRIPTION, OPERATION}},
        {NAME, "fragment", .then = {FRAGMENT_NAME, ON, NAME, DIRECTIVES, SET}}},
    RULES(OPERATION_NAME) = {
        {NAME, .then = {0}},
        {OTHERWISE, .then = {0}}},
    RULES(FRAGMENT_NAME) = {
        {NAME, "on", .then = {DO_FAIL}},
        {NAME, .then = {DO_FRAGMENT}}},
    RULES(ON) = {
        {NAME, "on", .then = {0}}},
    RULES(DESCRIPTION) = {
        {GRAPHQL_STRING, .then = {0}},
        {OTHERWISE, .then = {0}}},

    RULES(VARIABLES) = {
        {'(', .then = {DO_START_CONSTANTS, DESCRIPTION, VARIABLE, MORE_VARIABLES}},
        {OTHERWISE, .then = {0}}},
    RULES(VARIABLE) = {
        {'$', .then = {HELD_NAME, DO_DECLARE, ':', TYPE, DEFAULT, DO_CLOSE, DIRECTIVES}}},
    RULES(MORE_VARIABLES) = {
        {')', .then = {DO_END_CONSTANTS}},
        {OTHERWISE, .then = {DESCRIPTION, VARIABLE, MORE_VARIABLES}}},
    RULES(TYPE) = {
        {NAME, .then = {BANG}},
        {'[', .then = {TYPE, ']', BANG}}},
    RULES(BANG) = {
        {'!', .then = {0}},
        {OTHERWISE, .then = {0}}},
    RULES(DEFAULT) = {
        {'=', .then = {VALUE}},
        {OTHERWISE, .then = {0}}},

    RULES(SET) = {
        {'{', .then = {DO_SET, SELECTIONS}}},
    RULES(SELECTION) = {
        {NAME, .then = {DO_HOLD, AFTER_ALIAS, DO_FIELD, ARGUMENTS, DO_CLOSE, DIRECTIVES, SUBSET,
                        DO_END_FIELD}},
        {GRAPHQL_SPREAD, .then = {AFTER_SPREAD}}},
    RULES(SELECTIONS) = {
        {'}', .then = {0}},
        {OTHERWISE, .then = {SELECTION, SELECTIONS}}},
    RULES(AFTER_ALIAS) = {
        {':', .then = {HELD_NAME}},
        {OTHERWISE, .then = {0}}},
    RULES(AFTER_SPREAD) = {
        {NAME, "on", .then = {NAME, DIRECTIVES, SET}},
        {NAME, .then = {DO_SPREAD, DIRECTIVES}},
        {OTHERWISE, .then = {DIRECTIVES, SET}}},
    RULES(SUBSET) = {
        {'{', .then = {SELECTIONS}},
        {OTHERWISE, .then = {0}}},
    RULES(DIRECTIVES) = {
        {'@', .then = {NAME, ARGUMENTS, DIRECTIVES}},
        {OTHERWISE, .then = {0}}},

    RULES(ARGUMENTS) = {
        {'(', .then = {MEMBER, MORE_ARGUMENTS}},
        {OTHERWISE, .then = {0}}},
    RULES(MEMBER) = {
        {NAME, .then = {DO_HOLD, ':', VALUE}}},
    RULES(MORE_ARGUMENTS) = {
        {')', .then = {0}},
        {OTHERWISE, .then = {MEMBER, MORE_ARGUMENTS}}},
    RULES(MORE_MEMBERS) = {
        {'}', .then = {DO_CLOSE}},
        {OTHERWISE, .then = {MEMBER, MORE_MEMBERS}}},
    RULES(MORE_ELEMENTS) = {
        {']', .then = {DO_CLOSE}},
        {OTHERWISE, .then = {VALUE, MORE_ELEMENTS}}},
    RULES(VALUE) = {
        {GRAPHQL_STRING, .then = {DO_STRING}},
        {'$', .then = {USED_VARIABLE}},
        {'{', .then = {DO_OBJECT, MORE_MEMBERS}},
        {'[', .then = {DO_LIST, MORE_ELEMENTS}},
        {NAME, "null", .then = {DO_NULL}},
        {NAME, .then = {DO_OTHER}},
        {GRAPHQL_NUMBER, .then = {DO_OTHER}}},
    RULES(HELD_NAME) = {
        {NAME, .then = {DO_HOLD}}},
    RULES(USED_VARIABLE) = {
        {NAME, .then = {DO_VARIABLE}}},
    /* clang-format on */
};

void graphql_document_start(struct graphql_document *document, struct graphql_values *values)
{
    *document = (struct graphql_document){.fields = GRAPHQL_FIELDS(values->budget),
                                          .values = values,
                                          .stack = {DOCUMENT},
                                          .stack_length = 1};
}

void graphql_document_release(struct graphql_document *document)
{
    graphql_fields_release(&document->fields);
}

/* The held name is its key, and is then used up. */
static void add_value(struct graphql_document *self, enum graphql_value_kind kind,
                      struct slice text)
{
    graphql_values_add(self->values, kind, (struct slice){self->name, self->name_length}, text);
    self->name_length = 0;
}

static void start_field(struct graphql_document *self)
{
    bool is_outermost = !self->fields_open++;
    if (is_outermost)
        graphql_fields_add(&self->fields, (struct slice){self->name, self->name_length});
    /* An object that belongs to nothing is not kept, and nor is what it holds. */
    bool may_mutate =
        is_outermost && (self->fields.kind == ACTION_MUTATION || self->fields.kind == ACTION_KINDS);
    add_value(self, may_mutate ? GRAPHQL_VALUE_FIELD : GRAPHQL_VALUE_OBJECT, SLICE(""));
}

static bool note_value(struct graphql_document *self, enum graphql_symbol symbol, struct slice text)
{
    switch (symbol) {
    case DO_DECLARE:
        add_value(self, GRAPHQL_VALUE_DECLARED, SLICE(""));
        return true;
    case DO_OBJECT:
    case DO_LIST:
        add_value(self, symbol == DO_LIST ? GRAPHQL_VALUE_LIST : GRAPHQL_VALUE_OBJECT, SLICE(""));
        return true;
    case DO_CLOSE:
        graphql_values_close(self->values);
        return true;
    case DO_STRING:
        add_value(self, GRAPHQL_VALUE_STRING, text);
        return true;
    case DO_NULL:
    case DO_OTHER:
        add_value(self, symbol == DO_NULL ? GRAPHQL_VALUE_NULL : GRAPHQL_VALUE_OTHER, SLICE(""));
        return true;
    case DO_VARIABLE:
        add_value(self, GRAPHQL_VALUE_VARIABLE, text);
        return !self->is_constant;
    default:
        return false;
    }
}

static bool note(struct graphql_document *self, enum graphql_symbol symbol, struct slice text)
{
    static const enum action_kind kinds[] = {ACTION_QUERY, ACTION_MUTATION, ACTION_SUBSCRIPTION};
    switch (symbol) {
    case DO_QUERY:
    case DO_MUTATION:
    case DO_SUBSCRIPTION:
        graphql_fields_start_operation(&self->fields, kinds[symbol - DO_QUERY]);
        return true;
    case DO_FRAGMENT:
        graphql_fields_start_fragment(&self->fields, text);
        return true;
    case DO_HOLD:
        slice_copy(self->name, text);
        self->name_length = text.length;
        return true;
    case DO_START_CONSTANTS:
    case DO_END_CONSTANTS:
        self->is_constant = symbol == DO_START_CONSTANTS;
        return true;
    case DO_SET:
        self->has_selection = true;
        return true;
    case DO_FIELD:
        start_field(self);
        return true;
    case DO_END_FIELD:
        self->fields_open--;
        return true;
    case DO_SPREAD:
        if (!self->fields_open)
            graphql_fields_add_spread(&self->fields, text);
        return true;
    default:
        return note_value(self, symbol, text);
    }
}

static const struct graphql_rule *find_rule(enum graphql_symbol symbol, struct graphql_token token)
{
    const struct graphql_rule *rules = grammar[symbol - DOCUMENT];
    for (size_t i = 0; i < CHOICES_MAX; i++) {
        if (rules[i].token == OTHERWISE ||
            (rules[i].token == token.kind &&
             (!rules[i].keyword || slice_equal(token.text, slice_of(rules[i].keyword)))))
            return &rules[i];
    }
    return NULL;
}

static bool push(struct graphql_document *self, const uint8_t sequence[static SEQUENCE_MAX])
{
    if (self->stack_length > GRAPHQL_STACK_MAX - SEQUENCE_MAX)
        return false;
    for (size_t i = SEQUENCE_MAX; i-- > 0;) {
        if (sequence[i])
            self->stack[self->stack_length++] = sequence[i];
    }
    return true;
}

/* Goes on until the token is taken, and the next symbol needs another. */
static bool read_token(struct graphql_document *self, struct graphql_token token)
{
    bool is_taken = false;
    while (self->stack_length && (!is_taken || self->stack[self->stack_length - 1] >= DO_QUERY)) {
        enum graphql_symbol symbol = self->stack[--self->stack_length];
        if (symbol >= DO_QUERY) {
            if (!note(self, symbol, token.text))
                return false;
        } else if (symbol >= DOCUMENT) {
            const struct graphql_rule *rule = find_rule(symbol, token);
            if (!rule || !push(self, rule->then))
                return false;
            is_taken = rule->token != OTHERWISE;
        } else if ((int)symbol == (int)token.kind) {
            is_taken = true;
        } else {
            return false;
        }
    }
    return is_taken;
}

void graphql_document_feed(struct graphql_document *document, struct slice bytes)
{
    while (bytes.length && !document->is_unreadable) {
        struct graphql_token token = graphql_lexer_next(&document->lexer, &bytes);
        document->is_unreadable = token.kind != GRAPHQL_NO_TOKEN && !read_token(document, token);
    }
}

void graphql_document_finish(struct graphql_document *document)
{
    /* Only the end of the input takes the last symbol off the stack. */
    while (document->stack_length && !document->is_unreadable)
        document->is_unreadable = !read_token(document, graphql_lexer_last(&document->lexer));
    document->is_unreadable = document->is_unreadable || !graphql_fields_resolve(&document->fields);
}
