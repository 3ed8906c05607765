#include "proxy/admin/typed.h"

#include <string.h>

#include "proxy/base/text.h"
#include "proxy/policy/model/action.h"
#include "proxy/policy/model/capture_record.h"
#include "proxy/policy/model/minting_list.h"
#include "proxy/policy/model/path.h"
#include "proxy/policy/model/requirement.h"
#include "proxy/policy/model/rule_record.h"
#include "tokenizer/base/ascii.h"
#include "tokenizer/swap/slot.h"

bool typed_check_host(const char *text, struct error *error)
{
    return pattern_check_typed(text, PATTERN_SECRET, error);
}

bool typed_check_slot(const char *text, struct error *error)
{
    struct slot slot;
    if (!slot_parse(slice_of(text), &slot, error))
        return false;
    struct slice rest = slot.name;
    if (slot.kind == SLOT_QUERY || slot.kind == SLOT_FORM)
        return slice_cut_at_any(&rest, "?#, '\"{<").length == slot.name.length ||
               error_set(error, "give one parameter's name alone, as in query:key");
    if (slot.kind != SLOT_PATH)
        return true;
    rest = slice_drop(rest, slice_find(rest, SLICE("{}")) + strlen("{}"));
    char space[GLOB_LENGTH_MAX];
    return slice_equal(path_fill_variables(rest, space), rest) ||
           error_set(error, "write * for a variable in a path, as in path:/bot{}/*");
}

/* A glob in another language's syntax would refuse every body. */
bool typed_check_requirement(const char *text, struct error *error)
{
    if (!requirement_check(text, error))
        return false;
    struct slice glob = slice_of(text);
    struct slice pointer = slice_cut(&glob, '=');
    return !(ascii_is_one_of(pointer.data[pointer.length - 1], " !<>") ||
             (glob.length && ascii_is_one_of(glob.data[0], " =~^\"'"))) ||
           error_set(error, "write one = and then the value, with no quotes, spaces or "
                            "other operator, as in '/to=*@example.com'");
}

bool typed_warn_of_host(const char *text, struct text_list *warnings)
{
    struct pattern pattern;
    if (!pattern_parse(slice_of(text), PATTERN_SECRET, &pattern, ERROR_IGNORED))
        return true;
    struct error wildcard, plain;
    error_set(&wildcard,
              "the wildcard %s sends the secret to whoever owns a subdomain, and strangers often "
              "can; name the hosts if you can",
              text);
    error_set(&plain, "%s sends the secret unencrypted, to an unverified server", text);
    return (pattern.hosts != PATTERN_SUBDOMAINS || text_list_add(warnings, wildcard.text)) &&
           (!pattern.has_scheme || pattern.scheme != SCHEME_HTTP ||
            text_list_add(warnings, plain.text));
}

static const struct list_check {
    const char *key;
    bool (*check)(const char *text, struct error *error);
    bool (*warn)(const char *text, struct text_list *warnings);
} list_checks[] = {
    {"hosts", typed_check_host, typed_warn_of_host},
    {"companions", typed_check_host, NULL},
    {"slots", typed_check_slot, NULL},
    {"require_json", typed_check_requirement, NULL},
    {"actions", action_glob_check, NULL},
    {"minting", minting_check_line, NULL},
};

static bool check_list(const struct list_check *row, const struct text_list *earlier,
                       const struct text_list *list, struct text_list *warnings,
                       struct error *error)
{
    for (size_t i = 0; i < list->count; i++) {
        if (text_list_has(earlier, list->items[i]))
            continue;
        if (!row->check(list->items[i], error))
            return error_prefix(error, "%s[%zu]", row->key, i);
        if (row->warn && !row->warn(list->items[i], warnings))
            return error_no_memory(error);
    }
    return true;
}

/* An allow and a deny read one pattern differently, and a tunnel's has a form of its own. */
static bool check_rule(const struct rule_record *earlier, const struct rule_record *rule,
                       struct error *error)
{
    return rule->tunnel ||
           (text_equal(earlier->pattern, rule->pattern) && earlier->action == rule->action) ||
           pattern_check_typed(rule->pattern,
                               rule->action == RULE_ALLOW ? PATTERN_ALLOW : PATTERN_DENY, error);
}

static bool check_capture(const struct capture_record *earlier,
                          const struct capture_record *capture, struct error *error)
{
    return text_equal(earlier->pattern, capture->pattern) ||
           pattern_check_endpoint(capture->pattern, error);
}

bool typed_check_record(const struct record_type *type, const struct record *earlier,
                        const struct record *draft, struct text_list *warnings, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(list_checks); i++) {
        const struct record_field *field = record_find_field(type, slice_of(list_checks[i].key));
        if (field && !check_list(&list_checks[i], record_field_at(earlier, field),
                                 record_field_at(draft, field), warnings, error))
            return false;
    }
    if (type == &rule_record_type)
        return check_rule((const void *)earlier, (const void *)draft, error);
    return type != &capture_record_type ||
           check_capture((const void *)earlier, (const void *)draft, error);
}
