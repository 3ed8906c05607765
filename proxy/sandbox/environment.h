/* An agent's variables: they send its clients through the proxy, and hold its placeholders. */
#pragma once

#include "proxy/base/address.h"
#include "proxy/policy/model/secret_record.h"

#define GIT_SETTINGS "GIT_CONFIG_PARAMETERS"

struct variable {
    char *name;
    char *value;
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
    const char *trust_folder; /* where the files of trust.h are */
    bool java_is_redirected;  /* so it is not sent to the proxy, where it would need a key */
};

/* The variables that name the proxy and the trusted certificates. */
MUST_CHECK bool environment_add_proxy(struct environment *environment,
                                      const struct environment_plan *plan, struct error *error);
/*
 * Each secret's placeholder, which is an error if its variable is taken; and the variables, files
 * and git settings by which its preset logs tools in. Of two logins that want one variable, the
 * first that goes to its vendor's own host has it.
 *
 * The files that the variables name are written into `folder`. For another computer, pass a
 * `listing`: it gets each line of a file instead, after the file's path and a space.
 */
MUST_CHECK bool environment_add_secrets(struct environment *environment,
                                        const struct secret_records *secrets, const char *folder,
                                        struct buffer *listing, struct error *error);
void environment_warn_of_expired(const struct secret_records *secrets);
/* Sets a variable, unless it is taken. */
MUST_CHECK bool environment_offer(struct environment *environment, const char *name,
                                  const char *value, struct error *error);
/* The same for each NAME=VALUE. */
MUST_CHECK bool environment_offer_all(struct environment *environment,
                                      const struct text_list *assignments, struct error *error);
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

/* As a .env file, quoted where needed. An error for a value that its readers would disagree on. */
MUST_CHECK bool environment_append_dotenv(struct buffer *out, const struct environment *environment,
                                          struct error *error);
/* For `docker run --env-file`, which takes quotes for a part of the value. */
void environment_append_bare(struct buffer *out, const struct environment *environment);
/* As `export` lines for a POSIX shell. */
void environment_append_exports(struct buffer *out, const struct environment *environment);

/*
 * Whether a variable of the secret's preset must stay unset. Clients send ANTHROPIC_API_KEY in
 * X-Api-Key, where a bearer token fails, and they prefer it to the token's own variable.
 */
bool environment_withholds(const struct secret_record *secret, struct slice variable);
