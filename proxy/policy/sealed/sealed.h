#include "proxy/policy/eval/sealed_judge.h" // FORWARD
                                            // clang-format off
#define sealed_open(key, request, problem) sealed_open_request(key, request, problem) // FORWARD
#define sealed_apply(sealed, signing, body, problem) ((problem)->reason = REASON_BODY_TOO_LARGE, sealed_apply(sealed, signing, body, &(problem)->error)) // FORWARD
