#include <stdio.h>
#include <stdlib.h>

#include "proxy/policy/eval/override.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/encode.h"
#include "tokenizer/base/json_locate.h"
#include "tokenizer/crypto/hmac.h"

enum {
    ID_BYTES = 4,
    REWRITTEN_MAX = 2 * DECIDE_BODY_MAX,
};

static void note_object(void *context, struct slice value, bool exact)
{
    (void)exact;
    *(bool *)context = value.data[0] == '{';
}

static bool is_object(struct slice text)
{
    bool found = false;
    return json_locate(text, SLICE(""), note_object, &found) && found;
}

/* In this order, so that a client learns nothing of a secret that it may not use. */
static void read_secret(struct reading *reading, struct slice id)
{
    const struct sealed_request *request = reading->request;
    if (!is_object(reading->json))
        reading_fail(reading, REASON_SEALED_INVALID, "it is not a JSON object");
    if (!reading->problem->reason)
        authoriser_check(reading);
    if (!reading->problem->reason)
        hosts_check(reading);
    if (!reading->problem->reason &&
        !(request && slice_equal(request->head->method, SLICE("CONNECT"))))
        processors_read(reading, id);
}

/* BOX, or BOX; PARAMETERS. */
static void open_field(struct reading reading, const struct open_key *key, struct slice value)
{
    struct slice box = slice_trim(slice_cut(&value, ';'));
    reading.parameters = slice_trim(value);
    if (!box.length || (reading.parameters.length && !is_object(reading.parameters))) {
        reading_fail(
            &reading, REASON_BAD_REQUEST,
            "Proxy-Tokenizer takes it in base64, then perhaps a semicolon and a JSON object");
        return;
    }
    SCOPED(buffer_release) struct buffer json = BUFFER_UP_TO(SEALED_TEXT_MAX);
    const char *fault = box_open(&json, key, box);
    if (fault) {
        reading_fail(&reading, REASON_SEALED_INVALID, "%s", fault);
        return;
    }
    SCOPED(buffer_release) struct buffer digest = BUFFER_UP_TO(HASH_SIZE_MAX);
    SCOPED(buffer_release) struct buffer id = BUFFER_UP_TO(2 * (size_t)ID_BYTES);
    hash_append(&digest, HASH_SHA256, box);
    hex_encode(&id, slice_take(buffer_view(&digest), ID_BYTES));
    reading.json = reading_keep_text(&reading, &json);
    read_secret(&reading, buffer_view(&id));
}

struct sealed *sealed_open(const struct open_key *key, const struct sealed_request *request,
                           struct sealed_problem *problem)
{
    *problem = (struct sealed_problem){0};
    struct reading reading = {calloc(1, sizeof(struct sealed)), request, .problem = problem};
    if (!reading.sealed)
        reading_fail(&reading, REASON_OVERLOADED, "there is no memory to read it");
    const struct http_head *const heads[] = {request->connect, request->head};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(heads); i++) {
        for (size_t j = 0; heads[i] && j < heads[i]->field_count && !problem->reason; j++) {
            if (!slice_equal_nocase(heads[i]->fields[j].name, SEALED_HEADER))
                continue;
            if (++count > STEPS_MAX)
                reading_fail(&reading, REASON_BAD_REQUEST, "a request can have at most %d",
                             STEPS_MAX);
            else
                open_field(reading, key, heads[i]->fields[j].value);
        }
    }
    if (problem->reason)
        sealed_free(&reading.sealed);
    return reading.sealed;
}

void sealed_free(struct sealed **sealed)
{
    struct sealed *self = *sealed;
    if (!self)
        return;
    for (size_t i = 0; i < self->kept_count; i++)
        secret_free(&self->kept[i]);
    free(self->kept);
    free(self);
    *sealed = NULL;
}

bool sealed_check(struct slice json, const char **warning, struct error *error)
{
    SCOPED(sealed_free) struct sealed *sealed = calloc(1, sizeof *sealed);
    if (!sealed)
        return error_set(error, "out of memory");
    struct sealed_problem problem = {0};
    struct reading reading = {sealed, .json = json, .problem = &problem};
    read_secret(&reading, SLICE(""));
    *warning = reading.warning;
    return !problem.reason || error_set(error, "%s", problem.error.text);
}

enum sealed_reach sealed_reach(const struct sealed *sealed)
{
    return sealed->lacks_hosts ? SEALED_FOR_ANY_HOST : SEALED_FOR_THIS_HOST;
}

struct slice sealed_target(const struct sealed *sealed)
{
    return sealed->mint.target;
}

bool sealed_watch(const struct sealed *sealed, struct watch *watch)
{
    struct matcher_entry entries[2 * STEPS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct step *step = &sealed->steps[i];
        entries[count++] = (struct matcher_entry){.name = step->name, .value = step->value};
        if (step->spare)
            entries[count++] = (struct matcher_entry){.name = step->name, .value = step->spare};
    }
    return !count || watch_add(watch, entries, count, MATCHER_SHARED);
}

static bool rewrites_body(const struct step *step)
{
    return step->body_use == BODY_IS_FILLED || step->body_use == BODY_IS_REPLACED;
}

static bool is_in_body(const struct swap *at)
{
    return at->site == SWAP_FORM || at->site == SWAP_JSON;
}

/* Whether placeholders would be looked for in a body that holds more than the client's own text. */
static bool fills_among_secrets(const struct sealed *sealed, const struct decision *decision)
{
    bool fills = false;
    bool has_secret = false;
    for (size_t i = 0; i < sealed->step_count; i++) {
        fills |= sealed->steps[i].body_use == BODY_IS_FILLED;
        has_secret |= sealed->steps[i].body_use == BODY_IS_REPLACED;
    }
    for (size_t i = 0; i < decision->plan.count; i++)
        has_secret |= is_in_body(&decision->plan.swaps[i]);
    for (size_t i = 0; i < decision->join_count; i++)
        has_secret |= is_in_body(&decision->joins[i].at);
    return fills && has_secret;
}

static struct kind_verdict judge_step(const struct step *step, const struct policy_request *request,
                                      struct decision *decision)
{
    bool is_unread = request->body == BODY_UNREAD || request->body == BODY_OVERSIZE;
    bool is_long = request->body == BODY_OVERSIZE || request->message.body.length > DECIDE_BODY_MAX;
    if (rewrites_body(step) && is_long)
        return (struct kind_verdict){REASON_BODY_TOO_LARGE,
                                     .message =
                                         "A sealed secret goes only into a body of up to 1 MiB."};
    if (decision->secret_count == SWAPS_MAX)
        return (struct kind_verdict){REASON_BAD_REQUEST,
                                     .message = "The request holds too many credentials."};
    struct kind_verdict verdict =
        step->judge ? step->judge(step, request) : (struct kind_verdict){0};
    decision->needs_body |= is_unread && rewrites_body(step);
    decision->signs_body |= is_unread && (step->body_use == BODY_IS_SIGNED || verdict.signs_body ||
                                          (verdict.signs_masked_body && decision->mask_leaks));
    decision->secret_names[decision->secret_count] = step->name;
    decision->secrets[decision->secret_count++] =
        (struct matcher_entry){.name = step->name, .value = step->value};
    return verdict;
}

void sealed_judge(const struct sealed *sealed, const struct policy_request *request,
                  struct decision *decision)
{
    struct kind_verdict verdict = {0};
    if (methods_echo(override_find_methods(request->method, &request->message)) ||
        (request->kind == REQUEST_WEBSOCKET && sealed_may_mint(sealed)))
        verdict = (struct kind_verdict){
            REASON_SEALED_MISDIRECTED,
            .message = "The answer to such a request could give a sealed secret away."};
    /* Sealed, its tokens would go to the hosts that the client brought, not to the capture's. */
    if (decision->capture_count)
        verdict = (struct kind_verdict){
            REASON_SEALED_MISDIRECTED,
            .message = "This endpoint's tokens are captured, so it takes no sealed secret."};
    if (fills_among_secrets(sealed, decision))
        verdict = (struct kind_verdict){
            REASON_BAD_REQUEST,
            .message = "A sealed token cannot go into a body with a grant or a stored secret."};
    for (size_t i = 0; i < sealed->step_count && !verdict.reason; i++)
        verdict = judge_step(&sealed->steps[i], request, decision);
    decision->drop_cookies = true;
    if (!decision->rule[0])
        (void)snprintf(decision->rule, sizeof decision->rule, "sealed");
    decision->reason = verdict.reason;
    if (verdict.reason)
        (void)snprintf(decision->message, sizeof decision->message, "%s", verdict.message);
}

/* Port 80 is not where the request goes. */
static void prepare_head(struct http_head *head)
{
    http_remove(head, SEALED_HEADER);
    struct field *host = http_find(head, SLICE("Host"));
    if (host && slice_ends_with(host->value, SLICE(":80")))
        host->value.length -= SLICE(":80").length;
}

static void adopt_body(struct signing *signing, struct buffer *body, struct buffer *new_body)
{
    buffer_release(body);
    *body = *new_body;
    *new_body = BUFFER_UP_TO(0);
    signing->body = buffer_view(body);
    signing->body_is_whole = true;
    if (signing->body.length || http_method_takes_content(signing->head->method))
        signing->head->body = HTTP_BODY_SIZED;
    signing->head->length = signing->body.length;
}

bool sealed_apply(const struct sealed *sealed, struct signing *signing, struct buffer *body,
                  struct sealed_problem *problem)
{
    prepare_head(signing->head);
    const struct slice clients_body = signing->body;
    for (size_t i = 0; i < sealed->step_count; i++) {
        const struct step *step = &sealed->steps[i];
        SCOPED(buffer_release) struct buffer new_body = BUFFER_UP_TO(REWRITTEN_MAX);
        signing->secret_name = step->name;
        if (step->body_use == BODY_IS_FILLED)
            inject_fill(sealed->steps, i + 1, clients_body, &new_body);
        if ((step->apply && !step->apply(step, signing, &new_body)) || new_body.failed) {
            problem->reason = REASON_BODY_TOO_LARGE;
            return error_set(&problem->error, "the request would grow too large with it");
        }
        if (rewrites_body(step))
            adopt_body(signing, body, &new_body);
    }
    return true;
}
