/* An agent's variables: they send its clients through the proxy, and hold its placeholders. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/environment/public_files.h"
#include "tokenizer/base/text_list.h"
#include "tokenizer/secret.h"

#define GIT_SETTINGS "GIT_CONFIG_PARAMETERS"

struct variable {
    char *name;
    char *value;
    char *content; /* of the login file that the value names, or NULL */
};

/* Owns its variables, which are in a fixed order. Start it as {0}. */
struct environment {
    struct variable *items;
    size_t count;
    struct text_list git_settings; /* ours in GIT_SETTINGS, each as NAME=VALUE */
};

/* How things look from the agent's side. All of it is borrowed. */
struct environment_plan {
    const char *agent;
    const struct secret *key; /* NULL for a keyless agent */
    struct host proxy;
    uint16_t port;
    bool tls;                 /* the port is a TLS listener's */
    const char *trust_folder; /* where the files of public_files.h are */
    bool system_has_ca;       /* among its own roots */
    bool java_is_redirected;  /* so it is not sent to the proxy, where it would need a key */
};

/* The variables that name the proxy and the trusted certificates. */
MUST_CHECK bool environment_add_proxy(struct environment *environment,
                                      const struct environment_plan *plan, struct error *error);
/* It is an error if the variable is taken. */
MUST_CHECK bool environment_add(struct environment *environment, const char *name,
                                const char *value, struct error *error);
/* Sets a variable, unless it is taken. */
MUST_CHECK bool environment_offer(struct environment *environment, const char *name,
                                  const char *value, struct error *error);
/* The same for each NAME=VALUE. */
MUST_CHECK bool environment_offer_all(struct environment *environment,
                                      const struct text_list *assignments, struct error *error);
/* The same for one that names a file in `folder`, which is not written yet. */
MUST_CHECK bool environment_offer_file(struct environment *environment, const char *name,
                                       const char *content, const char *folder,
                                       struct error *error);
/* Makes each path of ours lead into `folder`, and writes the login files there. */
MUST_CHECK bool environment_install(struct environment *environment, const char *folder,
                                    struct error *error);
/* Adds KEY=VALUE to the settings for git that environment_add_proxy began. */
MUST_CHECK bool environment_add_git_setting(struct environment *environment, struct error *error,
                                            const char *format, ...) PRINTF_LIKE(3, 4);
/* NULL if it is not set. */
struct variable *environment_find(const struct environment *environment, const char *name);
void environment_release(struct environment *environment);

/*
 * What a variable of environment_add_proxy holds, and so how the user's own value can be joined to
 * ours.
 */
enum environment_value {
    VALUE_IS_SINGLE,
    VALUE_IS_OPTIONS,      /* words, of which the later win */
    VALUE_IS_HOSTS,        /* with commas between them */
    VALUE_IS_CERTIFICATES, /* these two name a file */
    VALUE_IS_SETTINGS_FILE,
};

enum environment_value environment_value_form(const char *name);
