#include "proxy/policy/model/identity_record.h"

#define AT(member) .offset = offsetof(struct identity_record, member)

static const struct record_field fields[] = {
    {"issuer", FIELD_TEXT, AT(issuer)},
    {"audience", FIELD_TEXT, AT(audience)},
    {"claims", FIELD_LIST, AT(claims)},
    {"jwks", FIELD_OPTIONAL_TEXT, AT(jwks), .is_hidden = true},
    {"max_agents", FIELD_NUMBER, AT(max_agents)},
    {"lifetime", FIELD_SPAN, AT(lifetime_ms)},
    {"secrets", FIELD_LIST, AT(secrets), narrows_by_removing, "none"},
    {"from", FIELD_LIST, AT(sources), narrows_as_filter, "any"},
    {"actions", FIELD_LIST, AT(actions), narrows_as_action_limit},
    {"rate", FIELD_OPTIONAL_TEXT, AT(rate), narrows_as_rate},
    {"tokens", FIELD_OPTIONAL_TEXT, AT(token_budget), narrows_as_token_budget},
    {"strict", FIELD_FLAG, AT(strict), narrows_if_set},
};

const struct record_type identity_record_type = {
    RECORD_IDENTITY, "identity", sizeof(struct identity_record), fields, COUNT_OF(fields)};

bool identity_record_check(const struct identity_record *identity, struct error *error)
{
    return (identity->issuer && identity->audience && identity->claims.count) ||
           error_set(error, "it needs an issuer, an audience and at least one claim");
}

void identity_record_release(struct identity_record *identity)
{
    record_release(&identity_record_type, &identity->record);
}

void identity_records_release(struct identity_records *identities)
{
    record_release_all(&identity_record_type, &identities->all);
}
