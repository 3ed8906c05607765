/* `sigv4_processor`: signs again, as the kind aws does, what a client signed with any key. */
#include "proxy/policy/sealed/opened.h"

#include "tokenizer/secret_private.h"

static struct kind_verdict judge(const struct step *step, const struct policy_request *request)
{
    struct kind_verdict verdict = aws_judge_call(&step->aws.claim, request);
    verdict.signs_body |= step->aws.claim.payload == AWS_PAYLOAD_TO_HASH;
    verdict.signs_masked_body = step->aws.claim.payload == AWS_PAYLOAD_HASHED;
    return verdict;
}

static bool apply(const struct step *step, struct signing *signing, struct buffer *new_body)
{
    (void)new_body;
    const struct kind_key key = {
        .parts = {[AWS_SECRET_KEY] = step->value, [AWS_KEY_ID] = step->aws.key_id}};
    return aws_sign_claim(&key, &step->aws.claim, signing);
}

/* Fly's tokenizer first read region and service the wrong way round, and its clients adapted. */
static const char *read_claim(struct aws_claim *claim, const struct sealed_request *request,
                              bool swaps)
{
    struct sigv4_credential scope;
    struct slice signed_headers;
    if (!slice_starts_with(request->target, SLICE("/")) ||
        !sigv4_parse_authorization(http_value(request->head, SLICE("Authorization")), &scope,
                                   &signed_headers) ||
        !slice_to_string(swaps ? scope.service : scope.region, claim->region, AWS_NAME_SIZE) ||
        !slice_to_string(swaps ? scope.region : scope.service, claim->service, AWS_NAME_SIZE))
        return "the request needs an Authorization header made with " SIGV4_ALGORITHM;
    return aws_read_payload(claim, request->head);
}

static void read_sigv4(struct reading *reading, struct slice settings, struct step *step)
{
    step->aws.key_id = reading_secret(reading, settings, "access_key");
    step->value = reading_secret(reading, settings, "secret_key");
    step->apply = apply;
    step->judge = judge;
    if (step->aws.key_id && !http_is_token(secret_expose(step->aws.key_id)))
        reading_fail(reading, REASON_SEALED_INVALID, "access_key is not a key's id");

    struct slice no_swap = json_member(settings, "no_swap");
    bool swaps = !slice_equal(no_swap, SLICE("true"));
    if (swaps && no_swap.length && !slice_equal(no_swap, SLICE("false")))
        reading_fail(reading, REASON_SEALED_INVALID, "no_swap must be true or false");
    if (swaps)
        reading->warning = "without \"no_swap\": true, the client's region and service are swapped";
    const char *problem =
        reading->request ? read_claim(&step->aws.claim, reading->request, swaps) : NULL;
    if (problem)
        reading_fail(reading, REASON_UNSIGNABLE, "%s", problem);
}

const struct processor sigv4_processor = {"sigv4_processor", read_sigv4};
