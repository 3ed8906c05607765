/* What a secret's kind says of a request that the rules allow. These are pure, like decide(). */
#pragma once

#include "proxy/policy/eval/decide.h"
#include "proxy/policy/model/kind.h"
#include "tokenizer/credential/aws.h"

struct kind_verdict kind_judge(const struct kind_key *key, const struct policy_request *request,
                               int64_t now_ms);

/* Refuses the calls that would hand the agent a credential, and says what a signature needs held.
 */
struct kind_verdict kind_judge_aws_call(const struct aws_claim *claim,
                                        const struct policy_request *request);
