/* Where a secret of the kind `aws` may go: the hosts of the regions, services and buckets it names.
 */
#pragma once

#include "proxy/policy/model/secret_record.h"
#include "tokenizer/credential/aws.h"

/* kind_aws_endpoints.txt, without its comments. */
extern const char aws_endpoints[];

/* What kind.c does for this kind alone, whose destinations follow from its options. */
MUST_CHECK bool aws_list_hosts(const struct secret_record *secret, struct text_list *hosts,
                               struct error *error);
MUST_CHECK bool aws_check(const struct secret_record *secret, struct error *error);
MUST_CHECK bool aws_check_new_option(const struct secret_record *secret, struct slice name,
                                     const char *value, struct error *error);
/* A second value that is stored where this one is typed; else empty. */
struct slice aws_implied_value(struct slice name, const char *value);

/* Whether the secret may sign for the claim's region, in a request to `host`. */
bool aws_admits_region(const struct secret_record *secret, const struct aws_claim *claim,
                       const char *host);
