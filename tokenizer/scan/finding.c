#include "tokenizer/scan/finding.h"

const char *finding_kind_name(enum finding_kind kind)
{
    static const char *const names[] = {
        [FINDING_SECRET] = "secret",
        [FINDING_SHORT_SECRET] = "short_secret",
        [FINDING_PLACEHOLDER] = "placeholder",
        [FINDING_WRITE_BACK] = "write_back",
        [FINDING_CREDENTIAL] = "credential_pattern",
        [FINDING_UNREADABLE_CONTAINER] = "unreadable_container",
        [FINDING_UNREADABLE_CODING] = "unreadable_coding",
    };
    return names[kind];
}
