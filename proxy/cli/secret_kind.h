/* --kind, and the options that only some kinds of secret take. */
#pragma once

#include "proxy/cli/command.h"
#include "proxy/preset/preset.h"

extern const struct cli_option kind_option;

/* Each has the name of a `struct kind_option`. Kinds may share one. */
extern const struct cli_option hash_option, signature_option;
extern const struct cli_option region_option, service_option, bucket_option, mask_toward_option;
extern const struct cli_option token_url_option, scope_option, client_auth_option, param_option,
    app_id_option, installation_option, repository_option, permission_option, api_url_option,
    subject_option, project_option;
#define KIND_OPTIONS                                                                               \
    &hash_option, &signature_option, &region_option, &service_option, &bucket_option,              \
        &mask_toward_option, &token_url_option, &scope_option, &client_auth_option, &param_option, \
        &app_id_option, &installation_option, &repository_option, &permission_option,              \
        &api_url_option, &subject_option, &project_option

/* The preset that --kind stands for, or NULL. */
const char *secret_preset_of_kind(const struct call *call);
/* For `secret add`: by --kind, else the preset's, which may be NULL. A static one has no name. */
MUST_CHECK bool secret_choose_kind(struct call *call, const struct preset *preset,
                                   const char **kind);

/*
 * Each option that the call gives replaces all of its values; one that repeats is cleared by the
 * word that ends its help. Hosts that the kind made follow its options, unless the call has hosts
 * of its own.
 */
MUST_CHECK bool secret_apply_kind_options(struct call *call, struct secret_record *secret,
                                          bool has_hosts);

bool secret_same_kind_options(const struct secret_record *a, const struct secret_record *b);

/* Says on stderr what is odd about a value that was accepted. */
void secret_warn_of_value(const struct secret_record *secret, const struct secret *value);
