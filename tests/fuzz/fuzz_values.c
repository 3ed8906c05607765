/* What finds, reads or writes a secret's value: JSON, slots, shapes, kinds, ciphers, signatures. */
#include <cJSON.h>

#include "proxy/policy/eval/mentions.h"
#include "proxy/policy/model/kind.h"
#include "proxy/policy/model/minting_list.h"
#include "proxy/policy/model/requirement.h"
#include "proxy/policy/model/secret_record.h"
#include "tests/fuzz/support/bait.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/base/json_writer.h"
#include "tokenizer/crypto/encrypt.h"
#include "tokenizer/crypto/sigv4.h"
#include "tokenizer/scan/field_mask.h"
#include "tokenizer/scan/issued.h"
#include "tokenizer/secret_private.h"
#include "tokenizer/shape/shape.h"
#include "tokenizer/swap/placeholder.h"
#include "tokenizer/swap/slot.h"

static struct error error;

static void encodings(struct slice input)
{
    FUZZ_TEXT(text);
    FUZZ_TEXT(bytes);
    base64_encode(&text, input);
    REQUIRE(base64_decode(&bytes, buffer_view(&text)) && slice_equal(buffer_view(&bytes), input));
    buffer_clear(&bytes);
    REQUIRE(base64_decode(&bytes, input) || !buffer_length(&bytes));

    buffer_clear(&text);
    buffer_clear(&bytes);
    percent_encode(&text, input, "/");
    percent_decode(&bytes, buffer_view(&text));
    REQUIRE(slice_equal(buffer_view(&bytes), input));
    percent_decode(&bytes, input);

    buffer_clear(&text);
    json_append_string(&text, input);
    cJSON *string = cJSON_Parse(buffer_string(&text));
    REQUIRE(cJSON_IsString(string));
    cJSON_Delete(string);
}

static void ignore_value(void *context, struct slice value, bool exact)
{
    (void)context, (void)value, (void)exact;
}

static void check_value(void *context, struct slice value, bool exact)
{
    (void)exact;
    REQUIRE(value.length && fuzz_is_within(value, *(const struct slice *)context));
    REQUIRE(json_locate(value, SLICE("/"), ignore_value, NULL));
    FUZZ_TEXT(content);
    REQUIRE(json_unquote(&content, value) == (value.data[0] == '"'));
}

/* A line with a pointer, then JSON. The pointer has no say in validity, and cJSON agrees on it. */
static void json(struct slice input)
{
    struct slice pointer = slice_cut(&input, '\n');
    if (!slice_starts_with(pointer, SLICE("/")))
        return;
    bool valid = json_locate(input, pointer, check_value, &input);
    REQUIRE(valid == json_locate(input, SLICE("/"), ignore_value, NULL));
    /* cJSON refuses half a surrogate pair, and a number of over 63 characters. */
    if (!valid || input.length > 63 || slice_contains(input, SLICE("\\u")))
        return;
    FUZZ_TEXT(padded);
    buffer_printf(&padded, "%.*s  ", SLICE_ARGS(input));
    cJSON *parsed = cJSON_ParseWithOpts(buffer_string(&padded), NULL, true);
    REQUIRE(parsed);
    cJSON_Delete(parsed);
}

/* Lines of a requirement and a target, then the body. cJSON finds a plain one met if we do. */
static void requirements(struct slice input)
{
    FUZZ_TEXT(line);
    buffer_append(&line, slice_cut(&input, '\n'));
    const char *text = buffer_string(&line);
    struct swap_message message = {.target = slice_cut(&input, '\n')};
    message.body = input;
    if (requirement_check(text, &error) && !requirement_find_fault(text, &message))
        REQUIRE(json_locate(input, SLICE("/"), ignore_value, NULL));
    if (requirement_find_fault("/to=a", &message))
        return;
    cJSON *body = cJSON_ParseWithLength(input.data, input.length);
    const cJSON *to = cJSON_GetObjectItemCaseSensitive(body, "to");
    REQUIRE(!cJSON_IsObject(body) || cJSON_IsArray(to) ||
            slice_equal(slice_of(cJSON_GetStringValue(to)), SLICE("a")));
    cJSON_Delete(body);
}

static const char *find_tokens(struct issued *issued, struct issued_body body)
{
    *issued = (struct issued){
        .fields = {{.pointer = SLICE("/access_token")}, {.pointer = SLICE("/user/token")}},
        .field_count = 2};
    return issued_find(issued, body);
}

/* What the agent gets of a token response has placeholders where all of the tokens were. */
static void captures(struct slice input)
{
    const struct slice placeholders[] = {SLICE("coatcheckPlaceholderNumberOne"),
                                         SLICE("coatcheckPlaceholderNumberTwo")};
    uint32_t flags = slice_hash(slice_take(input, 1));
    struct issued_body body = {slice_drop(input, 1), .claims_form = flags & 1,
                               .is_error = flags & 2};
    SCOPED(issued_release) struct issued first = {0}, second = {0};
    if (find_tokens(&first, body) || !first.value_count)
        return;
    for (size_t i = 0; i < COUNT_OF(placeholders); i++)
        first.fields[i].placeholder = placeholders[i];
    FUZZ_TEXT(rewritten);
    issued_rewrite(&first, body.text, &rewritten);
    body.text = buffer_view(&rewritten);
    REQUIRE(!find_tokens(&second, body) && second.value_count == first.value_count);
    for (size_t i = 0; i < COUNT_OF(placeholders); i++) {
        const struct secret *value = second.fields[i].value;
        REQUIRE(!value || slice_equal(secret_expose(value), placeholders[i]));
    }
}

static void token_answers(struct slice input)
{
    SCOPED(token_answer_release) struct token_answer granted = {0}, refused = {0};
    if (credential_token_parse(&granted, &oauth2_kind, 200, input, 1, &error))
        REQUIRE(granted.lifetime_ms > 0 &&
                !slice_contains(secret_expose(granted.token), SLICE("\n")));
    REQUIRE(!credential_token_parse(&refused, &github_app_kind, 400, input, 1, &error));
    REQUIRE(!bait_key_is_in(slice_of(error.text)));
}

/* A line with a slot, then a path, a query or a header's value. */
static void slots(struct slice input)
{
    struct slice text = slice_cut(&input, '\n');
    struct slot slot;
    struct slice found;
    if (slot_parse(text, &slot, &error) && slot.kind == SLOT_PATH &&
        slot_locate_in_path(&slot, input, &found))
        REQUIRE(fuzz_is_within(found, input));
    FUZZ_TEXT(pair);
    if (slot_decode_basic(input, &pair))
        REQUIRE(buffer_length(&pair) < input.length);
    struct field parameter;
    for (struct slice rest = input; slot_next_parameter(&rest, &parameter);)
        REQUIRE(fuzz_is_within(parameter.name, input) && fuzz_is_within(parameter.value, input));
}

static void check_block(void *context, const struct shape_block *block)
{
    (void)context;
    REQUIRE(block->text.length >= (block->is_short ? SECRET_LENGTH_MIN : SHAPE_PRIVATE_MIN));
    REQUIRE(block->text.length <= SHAPE_BLOCK_MAX);
    /* The sanitizer checks that all of the part can be read. */
    (void)slice_hash((struct slice){block->text.data - block->before,
                                    block->before + block->text.length + block->after});
}

/* Whatever value is registered, the guard knows it again. */
static void shapes(struct slice input)
{
    if (input.length < SECRET_LENGTH_MIN)
        return;
    SCOPED(secret_free) struct secret *value = secret_new(input);
    struct shape shape = shape_read(input, check_block, NULL);
    REQUIRE(shape.has_long_part || shape.has_short_part);
    REQUIRE(fuzz_is_within(shape_jwt_claims(input), input));
    FUZZ_TEXT(placeholder);
    REQUIRE(placeholder_make(value, &placeholder) && placeholder_reveals(input, value));
    REQUIRE(placeholder_check(buffer_view(&placeholder), &error));

    const struct matcher_entry entry = {.name = "value", .value = value};
    SCOPED(matcher_free)
    struct matcher *matcher =
        matcher_new(&entry, 1, shape_is_guardable(value) ? MATCHER_SHARED : MATCHER_OWN);
    REQUIRE(matcher && scan_text(&(struct scan_rules){.shared = matcher}, input) == SCAN_SECRET);
}

/* No kind quotes the value that it refuses. */
static void kinds(struct slice input)
{
    static const char *const names[] = {"aws", "oauth2", "google", "github-app", "hmac"};
    const struct secret_record record = {
        .kind = (char *)names[slice_hash(slice_take(input, 1)) % COUNT_OF(names)]};
    SCOPED(secret_free) struct secret *value = secret_new(slice_drop(input, 1));
    SCOPED(kind_key_release) struct kind_key key = {0};
    if (kind_key_read(&key, &record, value, &error))
        REQUIRE(key.parts[0]);
    else
        REQUIRE(!bait_key_is_in(slice_of(error.text)));
    SCOPED(secret_free) struct secret *accepted = kind_accept(&record, value, 1, &error);
    REQUIRE(accepted || !bait_key_is_in(slice_of(error.text)));
}

/* Nothing decrypts that was not encrypted, and a ciphertext only with its own key and context. */
static void ciphertexts(struct slice input)
{
    struct master_key *read = master_key_parse(input);
    master_key_free(&read);
    FUZZ_TEXT(text);
    REQUIRE(master_key_generate(&text) && master_key_generate(&text));
    struct slice lines = buffer_view(&text);
    SCOPED(master_key_free) struct master_key *key = master_key_parse(slice_cut(&lines, '\n'));
    SCOPED(master_key_free) struct master_key *other = master_key_parse(lines);
    FUZZ_TEXT(plain);
    REQUIRE(key && other && !decrypt(key, SLICE("here"), input, &plain));
    REQUIRE(!decrypt_format_3(key, SLICE("here"), input, &plain));

    FUZZ_TEXT(ciphertext);
    REQUIRE(encrypt(key, SLICE("here"), input, &ciphertext));
    REQUIRE(!decrypt(other, SLICE("here"), buffer_view(&ciphertext), &plain));
    REQUIRE(!decrypt(key, SLICE("there"), buffer_view(&ciphertext), &plain));
    REQUIRE(!buffer_length(&plain));
    REQUIRE(decrypt(key, SLICE("here"), buffer_view(&ciphertext), &plain));
    REQUIRE(slice_equal(buffer_view(&plain), input));
}

/* Lines of an Authorization, a target and a header's value. */
static void sigv4(struct slice input)
{
    struct sigv4_credential credential;
    struct sigv4_request request = {.method = SLICE("GET"), .time = SLICE("20260131T093000Z")};
    if (!sigv4_parse_authorization(slice_cut(&input, '\n'), &credential))
        return;
    request.signed_headers = SLICE("host");
    REQUIRE(sigv4_is_name(credential.region) && sigv4_is_name(credential.service));
    request.region = credential.region;
    request.service = credential.service;
    request.target = slice_cut(&input, '\n');
    request.fields = &(struct field){SLICE("Host"), input};
    request.field_count = 1;
    FUZZ_TEXT(signature);
    sigv4_append_signature(&signature, &request, SLICE("key"));
    REQUIRE(signature.failed || buffer_length(&signature) == SIGV4_HEX_LENGTH);
}

/* Lines of a minting call, a target and a type, then a body. No escape hides a name after it. */
static void mentions(struct slice input)
{
    FUZZ_TEXT(line);
    buffer_append(&line, slice_cut(&input, '\n'));
    if (minting_check_line(buffer_string(&line), &error))
        REQUIRE(slice_contains(buffer_view(&line), SLICE("/")));
    struct swap_message message = {.target = slice_cut(&input, '\n'), .field_count = 1};
    message.fields = &(struct field){SLICE("Content-Type"), slice_cut(&input, '\n')};
    FUZZ_TEXT(body);
    buffer_append(&body, input);
    buffer_append_text(&body, " %61d\\u0064Key");
    message.body = buffer_view(&body);
    SCOPED(buffer_release) struct buffer text = {0};
    REQUIRE(mentions_read(&text, &message) ||
            slice_ends_with(buffer_view(&text), SLICE(" addKey")));
}

/* The body of a GraphQL request. */
static void graphql(struct slice input)
{
    struct swap_message message = {.target = SLICE("/graphql"), .field_count = 1, .body = input};
    message.fields = &(struct field){SLICE("Content-Type"), SLICE("application/json")};
    SCOPED(buffer_release) struct buffer names = {0};
    REQUIRE(!graphql_read_names(&names, &message) || buffer_length(&names) <= input.length);
}

/* An answer. Whatever comes before it, and however it is cut, the last value is masked. */
static void masked_fields(struct slice input)
{
    FUZZ_TEXT(text);
    buffer_append(&text, input);
    buffer_append_text(&text, "a\"a\",\"key\": \"value\"");
    struct field_mask mask = {0};
    REQUIRE(field_mask_add(&mask, SLICE("key")));
    size_t half = buffer_length(&text) / 2;
    field_mask_apply(&mask, buffer_bytes(&text), half);
    field_mask_apply(&mask, buffer_bytes(&text) + half, buffer_length(&text) - half);
    REQUIRE(text.failed || slice_ends_with(buffer_view(&text), SLICE("\"XXXXX\"")));
}

const struct fuzz_parser fuzz_parsers[] = {
    {'e', encodings},     {'j', json},
    {'c', captures},      {'t', token_answers},
    {'l', slots},         {'s', shapes},
    {'k', kinds},         {'m', ciphertexts},
    {'4', sigv4},         {'r', requirements},
    {'n', mentions},      {'g', graphql},
    {'f', masked_fields}, {0},
};
