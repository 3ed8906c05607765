#include "tokenizer/scan/finding.h"

const char *finding_kind_name(enum finding_kind kind)
{
    return kind == FINDING_SECRET ? "secret" : "placeholder";
}
