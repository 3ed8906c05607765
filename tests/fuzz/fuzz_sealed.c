/* Sealed secrets, of which a client that has the seal key chooses every byte. */
#include "proxy/http/http1_reader.h"
#include "proxy/policy/eval/sealed_judge.h"
#include "tests/fuzz/support/bait.h"

static const struct open_key *open_key(void)
{
    static struct open_key *key;
    FUZZ_TEXT(hex);
    if (!key && open_key_generate(&hex))
        key = open_key_parse(slice_take(buffer_view(&hex), 2 * (size_t)BOX_KEY_SIZE));
    REQUIRE(key);
    return key;
}

static void box(struct slice input)
{
    FUZZ_TEXT(sealed);
    FUZZ_TEXT(opened);
    REQUIRE(box_open(&opened, open_key(), input));
    buffer_clear(&opened);
    REQUIRE(box_seal(&sealed, open_key_seal_key(open_key()), input));
    REQUIRE(!box_open(&opened, open_key(), buffer_view(&sealed)) || !input.length);
    REQUIRE(slice_equal(buffer_view(&opened), input));
}

static bool breaks_a_line(struct slice text)
{
    return slice_contains(text, SLICE("\r")) || slice_contains(text, SLICE("\n"));
}

/* No setting and no parameter can add a line to the request's head. */
static void apply(const struct sealed *sealed, const struct http_head *sent, struct slice body)
{
    struct field fields[HTTP_FIELDS_MAX + HTTP_FIELDS_SPARE + SIGNING_FIELDS_MAX];
    struct http_head head = *sent;
    for (size_t i = 0; i < head.field_count; i++)
        fields[i] = head.fields[i];
    head.fields = fields;
    head.field_capacity = COUNT_OF(fields);
    SCOPED(watch_release) struct watch watch = {0};
    SCOPED(signing_release) struct signing signing = {&head, body, 1, true, .watch = &watch};
    SCOPED(buffer_release) struct buffer new_body = {0};
    struct error error;
    REQUIRE(sealed_watch(sealed, &watch) && !breaks_a_line(sealed_target(sealed)));
    if (!sealed_apply(sealed, &signing, &new_body, &error))
        return;
    REQUIRE(!http_find(&head, SEALED_HEADER) && !breaks_a_line(head.target));
    for (size_t i = 0; i < head.field_count; i++)
        REQUIRE(http_is_token(fields[i].name) && !breaks_a_line(fields[i].value));
}

/* What the client gets of a token endpoint's answer never holds the token. */
static void reseal(const struct sealed *sealed, struct slice answer)
{
    const struct scan_rules rules = bait_rules();
    FUZZ_TEXT(out);
    if (sealed_reseal(sealed, open_key_seal_key(open_key()), &rules, answer, 1, &out) == RESEALED)
        REQUIRE(!bait_key_is_in(buffer_view(&out)));
}

/* Lines of the secret's JSON, the parameters and the origin's answer, and then the request. */
static void use(struct slice input)
{
    struct slice json = slice_cut(&input, '\n');
    FUZZ_TEXT(value);
    REQUIRE(box_seal(&value, open_key_seal_key(open_key()), json));
    buffer_append_byte(&value, ';');
    buffer_append(&value, slice_cut(&input, '\n'));
    struct slice answer = slice_cut(&input, '\n');

    FUZZ_TEXT(wire);
    buffer_append(&wire, input);
    SCOPED(http1_reader_free)
    struct http1_reader *reader = http1_reader_new(HTTP1_EXPECT_REQUEST, &wire);
    struct channel_event event = http1_reader_peek(reader);
    if (event.kind != CHANNEL_HEAD || !slice_starts_with(event.head->target, SLICE("/")))
        return;
    struct http_head *head = event.head;
    struct destination destination = {.port = 443};
    if (!host_parse(http_value(head, SLICE("Host")), &destination.host))
        return;
    REQUIRE(http_add(head, SEALED_HEADER, buffer_view(&value)));
    struct sealed_problem problem;
    SCOPED(sealed_free)
    struct sealed *sealed = sealed_open_request(
        open_key(), &(struct sealed_request){head, NULL, &destination, head->target}, &problem);
    REQUIRE(!sealed == (problem.reason != REASON_NONE));
    if (!sealed)
        return;

    http1_reader_take(reader, 0);
    struct slice body = http1_reader_peek(reader).data;
    const struct policy_request request = {
        .method = head->method,
        .destination = &destination,
        .message = {head->target, head->fields, head->field_count, body},
        .body = BODY_WHOLE,
    };
    struct decision decision = {0};
    sealed_judge(sealed, &request, &decision);
    if (!decision.refusal.reason)
        apply(sealed, head, body);
    if (!decision.refusal.reason && sealed_may_mint(sealed))
        reseal(sealed, answer);
}

static void check(struct slice input)
{
    const char *warning = NULL;
    struct error error;
    SCOPED(secret_free) struct secret *value = secret_new(input);
    FUZZ_TEXT(out);
    if (sealed_make(open_key_seal_key(open_key()), &sealed_policy, value, NULL, &out, &warning,
                    &error))
        REQUIRE(slice_contains(input, SLICE("{")));
}

const struct fuzz_parser fuzz_parsers[] = {{'b', box}, {'u', use}, {'c', check}, {0}};
