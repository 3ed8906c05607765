#include "proxy/keyd/announce.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "proxy/base/address.h"
#include "proxy/base/text.h"
#include "proxy/state/approval.h"

#define BELL "\a"
/* An operating system command. A terminal that does not know its number shows nothing of it. */
#define OSC(text) "\033]" text BELL

enum {
    METHOD_SHOWN_MAX = 32,
    ACTIONS_SHOWN = 3,
    ACTION_SHOWN_MAX = 64,
    MESSAGE_MAX = 1024,
    SEQUENCES_MAX = 3 * MESSAGE_MAX,
};

/* The threads that have yet to write. While stderr is blocked, this keeps their number down. */
static atomic_int unwritten;

/* A control character could end a sequence and begin another, and `;` parts a sequence's fields. */
static void append_plain(struct buffer *out, struct slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        struct slice byte = {text.data + i, 1};
        buffer_append(out, text_is_visible(byte) && text.data[i] != ';' ? byte : SLICE("?"));
    }
}

static void append_actions(struct buffer *out, const cJSON *request)
{
    size_t shown = 0;
    uint64_t more = audit_json_number(request, "actions_omitted");
    const cJSON *item = NULL;
    cJSON_ArrayForEach (item, cJSON_GetObjectItemCaseSensitive(request, "actions")) {
        if (shown == ACTIONS_SHOWN) {
            more++;
            continue;
        }
        struct slice action = slice_of(cJSON_GetStringValue(item));
        buffer_append_text(out, shown++ ? ", " : "");
        append_plain(out, slice_take(action, ACTION_SHOWN_MAX));
        buffer_append_text(out, action.length > ACTION_SHOWN_MAX ? "[...]" : "");
    }
    if (more)
        buffer_printf(out, " and %" PRIu64 " more", more);
    buffer_append_text(out, shown ? " by " : "");
}

/* The caller frees it. NULL without memory. */
static struct buffer *describe(const cJSON *request)
{
    struct buffer *message = malloc(sizeof *message);
    if (!message)
        return NULL;
    *message = BUFFER_UP_TO(MESSAGE_MAX);
    struct slice rest = audit_json_text(request, "url");
    rest = slice_drop(rest, slice_find(rest, SLICE("://")) + SLICE("://").length);
    append_actions(message, request);
    append_plain(message, slice_take(audit_json_text(request, "method"), METHOD_SHOWN_MAX));
    buffer_append_byte(message, ' ');
    append_plain(message, slice_take(slice_cut(&rest, '/'), AUTHORITY_TEXT_SIZE));
    buffer_append_text(message, " waits for approval: coatcheck approval allow ");
    append_plain(message, audit_json_text(request, "id"));
    return message;
}

/* The kernel keeps one write to a terminal together, so the program's output cannot get into it. */
static void notify(const char *message)
{
    SCOPED(buffer_release) struct buffer out = BUFFER_UP_TO(SEQUENCES_MAX);
    buffer_append_text(&out, BELL);
    /* These have no title and no notifications, and some would print the sequences as text. */
    const char *type = getenv("TERM");
    if (!text_equal(type, "") && !text_equal(type, "dumb") && !text_equal(type, "linux")) {
        /*
         * Of the two sequences for a notification, iTerm2 knows only the first. A terminal that
         * knows both would show two, so only one is sent. The title is for the terminals that know
         * neither.
         */
        bool is_iterm = text_equal(getenv("TERM_PROGRAM"), "iTerm.app");
        buffer_printf(&out, OSC("%s%s") OSC("2;coatcheck: %s"),
                      is_iterm ? "9;coatcheck: " : "777;notify;coatcheck;", message, message);
    }
    struct slice bytes = out.failed ? SLICE(BELL) : buffer_view(&out);
    __attribute__((unused)) ssize_t written = write(STDERR_FILENO, bytes.data, bytes.length);
}

static void finish(struct buffer *message)
{
    if (message)
        buffer_release(message);
    free(message);
    unwritten--;
}

static void *tell(void *message)
{
    struct termios modes;
    if (tcgetattr(STDERR_FILENO, &modes) == 0 && !(modes.c_lflag & ICANON)) /* It is raw. */
        notify(buffer_string(message));
    else
        text_notice("%s", buffer_string(message));
    finish(message);
    return NULL;
}

/*
 * A write to a terminal can wait for any time, as after Ctrl-S, so a thread of its own makes it.
 * O_NONBLOCK would not do: the command shares that flag, and a short write would leave a sequence
 * open. A request that is not announced still waits, and `approval list` shows it.
 */
void announce_waiting(const struct cJSON *request)
{
    struct buffer *message = ++unwritten <= APPROVALS_PER_AGENT_MAX ? describe(request) : NULL;
    pthread_t thread;
    if (message && !message->failed && pthread_create(&thread, NULL, tell, message) == 0)
        pthread_detach(thread);
    else
        finish(message);
}
