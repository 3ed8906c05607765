#include "proxy/keyd/channels.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proxy/keyd/session.h"

struct keyd_channel {
    struct attachment *attachment;
    enum ipc_channel kind;
    int fd;
};

/* The last thread to leave frees it. So a new client never waits for what an old one had asked. */
struct attachment {
    struct keyd *keyd;
    enum keyd_client client;
    struct session *session;
    struct keyd_channel channels[IPC_CHANNELS];
    atomic_uint references;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t ended = PTHREAD_COND_INITIALIZER;
static size_t attachment_count;

/* A client that has lost one channel has lost them all. */
static void leave(struct attachment *attachment)
{
    for (size_t i = 0; i < IPC_CHANNELS; i++)
        shutdown(attachment->channels[i].fd, SHUT_RDWR);
    if (--attachment->references)
        return;
    session_free(&attachment->session);
    for (size_t i = 0; i < IPC_CHANNELS; i++)
        close(attachment->channels[i].fd);
    free(attachment);
    pthread_mutex_lock(&lock);
    attachment_count--;
    pthread_cond_signal(&ended);
    pthread_mutex_unlock(&lock);
}

/* False when the session is over. `fault` is then empty if the client has only gone. */
static bool serve_one(const struct keyd_channel *channel, struct error *fault)
{
    SCOPED(buffer_release) struct buffer message = BUFFER_UP_TO(ipc_request_max(channel->kind));
    SCOPED(buffer_release) struct buffer answer = BUFFER_UP_TO(IPC_ANSWER_MAX);
    SCOPED(ipc_fds_close) struct ipc_fds fds = {0};
    if (!ipc_receive_long(channel->fd, &message, &fds))
        return errno != EPIPE && error_set_errno(fault, "keyd cannot take its message");
    if (fds.count)
        return error_set(fault, "it sent keyd a descriptor");
    if (!session_answer(channel->attachment->session, channel->kind, buffer_view(&message), &answer,
                        &fds, fault))
        return false;
    return ipc_send_long(channel->fd, buffer_view(&answer), &fds) ||
           (errno != EPIPE && errno != ECONNRESET &&
            error_set_errno(fault, "keyd cannot answer it"));
}

static void *serve(void *context)
{
    const struct keyd_channel *channel = context;
    struct attachment *attachment = channel->attachment;
    struct error fault = {0};
    while (serve_one(channel, &fault))
        continue;
    if (fault.text[0])
        attachment->keyd->setup.reject(attachment->client, fault.text);
    leave(attachment);
    return NULL;
}

bool channels_attach(struct keyd *keyd, enum keyd_client client, const int fds[static IPC_CHANNELS],
                     struct error *error)
{
    struct attachment *attachment = malloc(sizeof *attachment);
    if (!attachment) {
        for (size_t i = 0; i < IPC_CHANNELS; i++)
            close(fds[i]);
        return error_no_memory(error);
    }
    *attachment = (struct attachment){keyd, client, session_new(keyd), .references = IPC_CHANNELS};
    for (enum ipc_channel i = 0; i < IPC_CHANNEL_CONSOLE; i++)
        attachment->channels[i] = (struct keyd_channel){
            attachment, client == KEYD_WORKER ? i : IPC_CHANNEL_CONSOLE, fds[i]};
    pthread_mutex_lock(&lock);
    attachment_count++;
    pthread_mutex_unlock(&lock);

    bool is_started = attachment->session != NULL;
    for (size_t i = 0; i < IPC_CHANNELS; i++) {
        pthread_t thread;
        is_started =
            is_started && pthread_create(&thread, NULL, serve, &attachment->channels[i]) == 0;
        if (is_started)
            pthread_detach(thread);
        else /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): only the last reference frees it */
            leave(attachment);
    }
    return is_started || error_set(error, "keyd cannot start a thread");
}

void channels_await_all(void)
{
    pthread_mutex_lock(&lock);
    while (attachment_count)
        pthread_cond_wait(&ended, &lock);
    pthread_mutex_unlock(&lock);
}
