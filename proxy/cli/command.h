/*
 * What a command is, and how it reads its command line. A command is declared beside its code, with
 * its options, and has a row in commands.c; parsing, help and usage errors follow from that.
 */
#pragma once

#include "proxy/admin/admin.h"
#include "proxy/base/spelling.h"
#include "proxy/cli/output.h"
#include "proxy/store/home.h"
#include "proxy/store/load.h"
#include "proxy/store/records.h"
#include "tokenizer/base/error.h"
#include "tokenizer/base/slice.h"

enum exit_status {
    EXIT_STATUS_OK,
    EXIT_STATUS_FAILED,
    EXIT_STATUS_USAGE,
};

/*
 * An option is known by its address, so commands can share one. A definition begins with the name
 * and the value, as help shows them.
 */
struct cli_option {
    const char *name;  /* without the dashes */
    const char *value; /* what help calls its value; NULL for a switch, which also has `--no-` */
    bool repeats;
    /* Read if the option is absent. Commas separate the values of one that repeats. */
    const char *environment;
    const char *help;

    /* The rest is for an option that sets a field of a record: see settings.h. */
    const char *field;      /* its key in the record's table */
    const char *clear_word; /* the value that empties the field, as in `--ttl never` */
    bool (*check)(const char *value, struct error *error);

    /* It names a place on this machine. A server refuses it, so the command then runs here. */
    bool is_local;
};

#define OPTIONS(...) ((const struct cli_option *const[]){__VA_ARGS__, NULL})

/* Every command takes the first two. */
extern const struct cli_option home_option, help_option, json_option;

struct call;
struct input;

/* Where a command runs while $COATCHECK_SERVER is set. */
enum command_place {
    PLACE_HOME,     /* Only beside the home, so it fails. First, so that a new command is closed. */
    PLACE_ANYWHERE, /* Here, as ever: it needs no home, or is the server itself. */
    PLACE_SERVER,   /* The server runs it, for an operator who has the permission. */
    PLACE_CLIENT,   /* Here, and it asks the server by itself: see remote.h. */
    PLACE_BOTH,     /* As the last, but what it asks is that the server run a part of it. */
};

struct command_remote {
    enum command_place place;
    enum permission needs;             /* for the server to run it at all */
    const struct input *const *inputs; /* all that it may read there, from INPUTS; or NULL */
};

struct command {
    const char *name; /* one word or two, as in "secret add" */
    /* A word for each, or NULL. A last one in brackets is optional, or with "..." takes the rest.
     */
    const char *operands;
    const char *summary;
    const char *details; /* lines of at most 80 columns, or NULL */
    const char *example;
    const struct cli_option *const *options; /* from OPTIONS, or NULL */
    /* False for a failure, with the call's error set, or for a negative answer, without. */
    bool (*run)(struct call *call);
    /* For a `run` that several commands share: what it does, and to which type of record. */
    enum admin_verb verb;
    const struct record_type *type;
    struct command_remote remote;
};

struct option_use;

/* What a server knows of a call that an operator has sent. */
struct served_call {
    struct actor actor;
    struct home *home;
    const char *unread; /* why the client could not read an input; may be NULL */
    const char *wanted; /* the input that the command has failed for lack of, or NULL */
    int64_t idle_sent_ms;
};

/* One command line, parsed. Its strings last until call_release. */
struct call {
    const struct command *command;
    const char **operands; /* as many as the command names, then NULL */
    size_t operand_count;
    struct error error;
    int failure_status; /* the exit status if the command returns false */
    bool opened_home;
    bool is_client;             /* of the server that $COATCHECK_SERVER names */
    struct served_call *served; /* NULL unless a server runs it */
    struct buffer inputs;       /* that were sent, or are to be: see input.h */
    unsigned columns;           /* of the terminal that shows stdout; 0 if there is none */

    /* Where a command collects its result, in either form, before it prints that. */
    bool as_json; /* --json was given */
    struct buffer text, json_text;
    struct json_writer json; /* indented, into `json_text` */

    struct option_use *uses;
    size_t use_count;
};

/* `words` are those of the command line but for the program's and the command's names. */
MUST_CHECK bool call_parse(struct call *call, const struct command *command, char *const *words);
void call_release(struct call *call);
/* Says why the call has failed, if it has, and returns the exit status. */
MUST_CHECK int call_conclude(struct call *call, bool has_succeeded);

/* Words that parse to the same call, but without a COMMAND's own, which may hold anything. */
MUST_CHECK bool call_list_words(struct call *call, struct text_list *words);
/* The first option with `is_local` that the command line itself gives, or NULL. */
const struct cli_option *call_find_local_option(const struct call *call);

/* Whether the option was given, in either form. */
bool call_has(const struct call *call, const struct cli_option *option);
/* `otherwise` if the switch was not given. */
bool call_switch(const struct call *call, const struct cli_option *option, bool otherwise);
/* NULL if the option was not given. */
const char *call_value(const struct call *call, const struct cli_option *option);
/* The values of an option that repeats, in order; NULL past the last. */
const char *call_value_at(const struct call *call, const struct cli_option *option, size_t index);
size_t call_count(const struct call *call, const struct cli_option *option);
/* Adds all of the option's values to the list. */
MUST_CHECK bool call_values(struct call *call, const struct cli_option *option,
                            struct text_list *list);
/* Reads the option, or else `otherwise`. If that is NULL too, `*ms` stays as it is. */
MUST_CHECK bool call_duration(struct call *call, const struct cli_option *option,
                              const char *otherwise, int64_t *ms);
/* Makes it as if the command line had given the option this value. */
MUST_CHECK bool call_add_value(struct call *call, const struct cli_option *option,
                               struct slice value);

/* Each marks the call as wrong usage and returns false. The second keeps the error that is set. */
bool call_misuse(struct call *call, const char *format, ...) PRINTF_LIKE(2, 3);
bool call_blame(struct call *call, const struct cli_option *option /* or NULL, for an operand */);

/* Prints the call's JSON if that was asked for, and else its text. */
MUST_CHECK bool call_print(struct call *call);
/* The same, with a table in place of the text. */
MUST_CHECK bool call_print_table(struct call *call, const struct table *table);

/* Who asks: the user who runs the command, or the operator who has sent it. */
struct actor call_actor(const struct call *call);

/* Opens the home that the call names, which a client never does. NULL, with the call's error set,
 * if that fails. */
MUST_CHECK struct home *call_open_home(struct call *call);
/*
 * Errors quote arguments, and `--secret "$KEY"` is a likely mistake. If the call came as far as
 * opening its home, which must be closed again, this replaces an error that holds one of its
 * secrets.
 */
void call_censor_error(struct call *call);
/* The same for a read transaction. It passes on the failure that a NULL home stands for. */
MUST_CHECK struct store_txn *call_begin_reading(struct call *call, const struct home *home);

/* Prints each on stderr, and empties the list. Fits SCOPED. */
void warnings_print(struct text_list *warnings);
/*
 * Applies the operations as the user who runs the command, and prints the warnings. It passes on
 * the failure that a NULL home stands for. `result` may be NULL.
 */
MUST_CHECK bool call_apply(struct call *call, const struct home *home, const struct admin_op *ops,
                           size_t count, struct admin_result *result);
/* The same for one operation, in the home that the call names. */
MUST_CHECK bool call_apply_one(struct call *call, struct admin_op op, struct admin_result *result);

/* A command's `run`: applies its verb to the record that the first operand names. */
MUST_CHECK bool call_apply_verb(struct call *call);
