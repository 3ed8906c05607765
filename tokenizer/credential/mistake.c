#include "tokenizer/credential/mistake.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "tokenizer/base/encode.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"

/* The alphabet of a bearer token: RFC 6750 section 2.1. */
#define TOKEN "[\\w.~+/-]"
#define LONG_TOKEN TOKEN "{16,}+=*+"
#define CURLY "(?:\\xe2\\x80[\\x98-\\x9f]|\\xc2[\\xab\\xbb]|[\\x91-\\x94])"
#define QUOTE "(?:[\"'`]|" CURLY ")"
#define KEY_NAME "(?://[^=\\s]*:_)?[\\w.-]*(?i:key|token|secret|password|passwd|authorization)"
#define SAMPLE_NOUN "(?:key|token|secret|password|me|this)"

#define ENCRYPTED "is encrypted, and coatcheck does not decrypt it"
#define REFERENCE "is a reference to a secret, which coatcheck does not expand"
#define SAMPLE "is a sample that stands where a key belongs"
#define LABELLED "begins with a name, as in NAME=VALUE or NAME: VALUE, that is no part of the key"

struct mistake_rule {
    enum mistake_kind sort;
    const char *pattern; /* over bytes, from the value's start; `$` is its very end */
    const char *cause;
};

/* The first that matches gives the cause. */
static const struct mistake_rule rules[] = {
    {MISTAKE_ELSEWHERE,
     "encrypted:|ENC[[(]|EJ\\[\\d|\\{cipher\\}|vault:v\\d+:|!vault\\s|\\$ANSIBLE_VAULT;|U2FsdGVkX1|"
     "AQICAH|-----BEGIN (?:PGP MESSAGE|AGE ENCRYPTED FILE)",
     ENCRYPTED},
    /* A password may begin with a dollar sign, so the whole value must have the form. */
    {MISTAKE_ELSEWHERE,
     "(?:\\$\\{[^}]*+\\}+|\\$\\(.*\\)|\\$[A-Z_][A-Z\\d_]*|\\$[a-z_]+|\\$[Ee]nv:\\w+|%[A-Za-z_]\\w*%"
     "|"
     "\\{\\{[^}]*\\}\\}|<%.*%>|#\\{[\\w.]+\\}#?|env:[A-Z\\d_]+|!(?:secret|Ref|ENV) \\S+)$",
     REFERENCE},
    /* An address with a user or a query may hold a secret itself. */
    {MISTAKE_ELSEWHERE,
     "(?:(?:op|bws?|sm|ssm|vault|env|file|pass|keeper|doppler|infisical|berglas|secrets?)://|"
     "vault:[\\w-]*[/#]|file:[/.~]|https://[\\w-]+\\.vault\\.azure\\.net/secrets/)[^@?]*$|"
     "(?:secret)?ref\\+\\w+://|arn:aws[\\w-]*:(?:secretsmanager|ssm):|@Microsoft\\.KeyVault\\(|"
     "projects/[^/]+/secrets/|os\\.(?:environ|getenv)\\b|process\\.env\\b|(?:/var)?/run/secrets/",
     REFERENCE},
    {MISTAKE_NO_KEY, "[\\w+.-]+://|(?:vault|file|env|ssm|secret|keyring|keychain):|.*\\$[{(]",
     "is an address or a reference, not a key"},
    {MISTAKE_NO_KEY, "(?:~|\\.\\.?)/|[A-Z]:\\\\|(?:/[a-z\\d_.-]+){2,}$",
     "is a file's name, not the key that the file holds"},

    {MISTAKE_SAMPLE,
     "(?i)(?:null|undefined|none|nil|true|false|\\(null\\)|<nil>|<no value>|\\[object \\w+\\]|"
     "System\\.Security\\.SecureString)\\s*$",
     "is the word that a script prints when it has found no key"},
    {MISTAKE_SAMPLE,
     "[\\w.-]{0,64}?(?:\\*{3}|\\.{3}|\\xe2\\x80[\\xa2\\xa6]|\\xe2\\x97\\x8f)"
     "(?:[\\w.*-]|\\xe2\\x80\\xa2|\\xe2\\x97\\x8f)*+$|(?:\\w{2,10}[-_]){0,3}(?:x{4,}|X{4,})$|"
     "(?i)[\\w-]{0,12}[[(<]?(?:redacted|masked|hidden|sensitive(?: "
     "value)?)[])>]$|[\\w-]{0,12}REDACTED$",
     "is masked or shortened, as pages and logs show a key"},
    {MISTAKE_SAMPLE,
     "(?i)(?:[a-z\\d]{1,10}[-_ ]){0,3}(?:(?:your|insert|paste|enter|replace|change)"
     "(?:[-_ ](?:[a-z]{1,12}[-_ ]){0,4})?(?:api)?" SAMPLE_NOUN
     "(?:[-_ ][a-z]{1,12}){0,4}|" SAMPLE_NOUN "[-_ ](?:goes[-_ ])?here|placeholder|todo)$",
     SAMPLE},

    {MISTAKE_MARKS, "(?:[\\w.-]{0,24}|[\\w-]+\\.[\\w-]+\\.)coatcheck[A-Za-z\\d]{8,}$",
     "is a placeholder of coatcheck's, not a real secret"},
    {MISTAKE_MARKS, "(?:[ -~]\\x00){4}|(?:\\x00[ -~]){4}", "looks like UTF-16; save it as UTF-8"},
    {MISTAKE_MARKS, ".*(?:\\x1b\\[|\\[20[01]~)",
     "holds a terminal's control characters, for colour or for pasting"},
    {MISTAKE_MARKS,
     "(?:.*[ -~])?\\xa0|.*(?:\\xc2[\\xa0\\xad]|\\xe2\\x80[\\x80-\\x8c\\x8e\\x8f\\xa8-\\xaf]|"
     "\\xe2\\x81[\\x9f-\\xa9]|\\xe3\\x80\\x80|\\xef\\xbb\\xbf|(?<=^|[ -~])\\xe2\\x80\\x8d)",
     "holds a character that cannot be seen, such as a no-break or zero-width space"},
    {MISTAKE_MARKS, TOKEN "*+(?:\\xe2\\x80[\\x90-\\x95]" TOKEN "*+)+(?<=\\w{8})$",
     "holds a long dash, which a word processor puts in place of a hyphen"},

    {MISTAKE_LABEL,
     "\\s*(?:export|set|setx|declare -x|ENV) +\"?\\w+[= ]\\S*$|\\s*export +\\w+=|"
     "\\s*\\$[Ee]nv:\\w+ *=",
     LABELLED},
    /* Not so base64's padding, a cookie such as JSESSIONID=1, or a list of several settings. */
    {MISTAKE_LABEL, "\\s*(?:" KEY_NAME "|[A-Z][A-Z\\d]*_[A-Z\\d_]+) *= *[^=;&\\s][^;&\\n]*;?$",
     LABELLED},
    {MISTAKE_LABEL, "\\s*(?:curl |-H |--header )", LABELLED},
    /* Not so user:password. */
    {MISTAKE_LABEL,
     "\\s*(?:[A-Za-z][\\w .-]{0,40}:[ \\t]|[\"'][\\w.-]+[\"'] *:|(?i:authorization|x-api-key):|"
     "[A-Z\\d_]+_(?:KEY|TOKEN):)[^\\n]+$",
     LABELLED},
    {MISTAKE_LABEL, "(?i)\\s*(?:bearer\\s+\\S|(?:token|basic) +\\S+\\s*$)",
     "begins with 'Bearer', 'Basic' or 'token', which clients add themselves"},

    {MISTAKE_MARKS,
     "\\s*(?:(?:([\"'`])[^\\n]*\\1|" CURLY "[^\\n]*" CURLY ")[,;]?|" QUOTE LONG_TOKEN
     "|" LONG_TOKEN QUOTE "[,;]?)\\s*$",
     "is in quotes"},
    {MISTAKE_MARKS, "\\s*(?:[a-z]+[-_]){0,2}<[^<>]+>\\s*$", "is in angle brackets"},
    {MISTAKE_MARKS, "([A-Za-z]{2,10}[-_][\\w-]{16,})\\1$",
     "holds the key twice, as after a second paste"},
    {MISTAKE_MARKS, LONG_TOKEN "[ \\t]+#", "has a comment after the key"},
    {MISTAKE_MARKS, LONG_TOKEN "[,;]\\s*$", "ends in a comma or a semicolon"},
    {MISTAKE_MARKS, LONG_TOKEN "(?:\\\\[rn])+$",
     "ends in \\n, a line end that was written as text"},
    {MISTAKE_SPACE, "\\s|[^\\r\\n]*[ \\t]$", "begins or ends with white space"},
    {MISTAKE_SPACE, "[^\\r\\n]*[\\r\\n]\\s*$", "ends in a blank line or a stray CR"},
    {MISTAKE_SPACE, LONG_TOKEN "\\s+\\S",
     "is broken by a space, or by a line break or another control character"},
    {MISTAKE_NO_KEY, "[*?&]|.*[*%\\\\]$",
     "begins or ends with a mark from a shell, a URL or Markdown, which no vendor's key has"},
    /* Fly.io prints its tokens after a word, and its tools take all of that. */
    {MISTAKE_NO_KEY, "(?:FlyV1 )?+.*(?:[^!-~]|[][\"'`<>{}()])",
     "holds a space, a quote, a bracket, a control character or the like, which no vendor's key "
     "has"},
};

/* Returns PCRE2's result, which is not negative for a match. It keeps no copy of the value. */
static int match(const char *pattern, struct slice value)
{
    int code = 0;
    PCRE2_SIZE offset = 0;
    if (!value.length)
        return PCRE2_ERROR_NOMATCH;
    pcre2_code *compiled =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                      PCRE2_ANCHORED | PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY, &code, &offset, NULL);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    int result = compiled && data
                     ? pcre2_match(compiled, (PCRE2_SPTR)value.data, value.length, 0, 0, data, NULL)
                     : PCRE2_ERROR_NOMEMORY;
    pcre2_match_data_free(data);
    pcre2_code_free(compiled);
    return result;
}

/* Returns `on_error` if PCRE2 fails. */
static const char *find(struct slice value, unsigned sorts, const char *on_error)
{
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        int result = rules[i].sort & sorts ? match(rules[i].pattern, value) : PCRE2_ERROR_NOMATCH;
        if (result != PCRE2_ERROR_NOMATCH)
            return result >= 0 ? rules[i].cause : on_error;
    }
    return NULL;
}

const char *mistake_find(struct slice value, unsigned sorts)
{
    return find(value, sorts, NULL);
}

static unsigned sorts_of(struct mistake_context context, struct slice value)
{
    unsigned sorts = MISTAKE_ELSEWHERE | MISTAKE_SAMPLE | MISTAKE_MARKS;
    /* A value that is only guarded may have a label, if the leak guard finds the key behind it. */
    if (context.guard_only)
        return sorts | (shape_read(value, NULL, NULL).is_compound ? 0 : MISTAKE_LABEL);
    bool is_cookie = false;
    for (size_t i = 0; i < context.slots->count; i++)
        is_cookie |= slice_equal_nocase(slice_of(context.slots->items[i]), SLICE("header:Cookie"));
    return sorts | MISTAKE_SPACE | (is_cookie ? 0 : MISTAKE_LABEL) |
           (context.has_preset ? MISTAKE_NO_KEY : 0);
}

bool mistake_check_text(struct slice *value, struct mistake_context context, struct error *error)
{
    /* Other kinds read their own documents, and a key that is never sent may be any bytes. */
    if ((context.kind && context.kind->read) ||
        ((context.kind || context.guard_only) && !utf8_is_valid(*value)))
        return true;
    struct slice trimmed = slice_trim_space(*value);
    if (trimmed.length && !context.kind &&
        (context.has_preset || match(LONG_TOKEN "$", trimmed) >= 0))
        *value = trimmed;
    unsigned sorts = sorts_of(context, *value) & ~context.excused;
    const char *cause = find(*value, sorts, "could not be checked for mistakes");
    struct slice rest = *value;
    if (!cause && context.name && (sorts & MISTAKE_LABEL) &&
        slice_equal(slice_cut(&rest, '='), slice_of(context.name)))
        cause = rest.length ? LABELLED : "is the secret's own name";
    return !cause || error_set(error, "the value %s", cause);
}

/* In the fields of a document, only text that is certain to be no key counts as a mistake. */
static const char *find_in_fields(const struct kind *kind, const struct secret *given)
{
    SCOPED(secret_free) struct secret *value = credential_accept(kind, given, ERROR_IGNORED);
    SCOPED(kind_key_release) struct kind_key key = {.kind = kind};
    if (!value || !credential_parse(&key, value, ERROR_IGNORED))
        return NULL;
    const char *cause = NULL;
    for (size_t i = 0; !cause && i < KIND_PARTS_MAX; i++) {
        const struct secret *part = kind_key_private(&key, i);
        cause = part ? mistake_find(secret_expose(part), MISTAKE_ELSEWHERE | MISTAKE_SAMPLE) : NULL;
    }
    return cause;
}

bool mistake_check_secret(struct secret **value, struct mistake_context context,
                          struct error *error)
{
    const struct kind *kind = context.kind ? context.kind : &static_kind;
    struct slice key = secret_expose(*value);
    const char *fields = kind->find_mistake ? kind->find_mistake(key) : NULL;
    if (fields)
        return error_set(error, "the value's %s; add --as-is if it is right", fields);
    fields = kind->read ? find_in_fields(kind, *value) : NULL;
    if (fields)
        return error_set(error, "a private field of the value %s; add --as-is if it is right",
                         fields);
    struct error cause;
    if (!mistake_check_text(&key, context, &cause))
        return error_set(error,
                         "%s; give the key alone, or add --as-is if this really is the secret",
                         cause.text);
    struct secret *kept = secret_new(key);
    secret_free(value);
    *value = kept;
    return kept || error_no_memory(error);
}

bool mistake_check_guardable(const struct secret *value, bool travels, struct error *warning)
{
    struct shape shape = shape_read(secret_expose(value), NULL, NULL);
    const char *outcome = travels ? "it is swapped, and masked in the responses to requests that "
                                    "carried it, but not looked for in other traffic"
                                  : "it is not looked for in traffic";
    if (shape.is_public && shape.is_compound)
        return error_set(warning,
                         "the value shows no password or key, and what is public must pass: "
                         "%s; if a part of it is secret, add that part alone",
                         outcome);
    return !shape.has_short_part ||
           error_set(warning,
                     "%s is too short to be told from ordinary text (under %d private bytes): %s",
                     shape.has_long_part ? "one private part of the value" : "the value",
                     SHAPE_PRIVATE_MIN, outcome);
}
