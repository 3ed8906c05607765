#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proxy/base/pem.h"
#include "proxy/node/internal.h"

struct metrics *child_map_metrics(int file, int protection, struct error *error)
{
    struct metrics *metrics = mmap(NULL, sizeof *metrics, protection, MAP_SHARED, file, 0);
    if (metrics == MAP_FAILED)
        error_set_errno(error, "cannot map the counters");
    close(file);
    return metrics == MAP_FAILED ? NULL : metrics;
}

bool child_read_settings(struct node_settings *settings, struct overlay *overlay,
                         struct metrics **metrics, struct error *error)
{
    *metrics = child_map_metrics(METRICS_FD, PROT_READ | PROT_WRITE, error);
    bool is_read = *metrics && settings_read(SETTINGS_FD, settings, overlay, error);
    close(SETTINGS_FD);
    return is_read;
}

size_t child_claim_descriptors(void)
{
    struct rlimit limit = {0};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0)
        return limit.rlim_max;
    return limit.rlim_cur;
}

struct control_watch {
    struct loop *loop;
    child_handler *obey;
    void *context;
};

static void on_control(evutil_socket_t fd, short events, void *context)
{
    (void)events;
    const struct control_watch *watch = context;
    struct control_message message;
    if (!control_receive(fd, &message))
        loop_stop(watch->loop);
    else if (watch->obey)
        watch->obey(watch->context, (enum control_kind)message.kind);
}

bool child_serve(struct loop *loop, child_handler *obey, void *context, struct error *error)
{
    struct control_watch watch = {loop, obey, context};
    struct event event;
    event_assign(&event, loop_base(loop), CONTROL_FD, EV_READ | EV_PERSIST, on_control, &watch);
    if (event_add(&event, NULL) != 0)
        return error_set(error, "cannot listen to the supervisor");
    control_send(CONTROL_FD, CONTROL_READY, NULL, NULL);
    loop_run(loop);
    event_del(&event);
    return true;
}

struct trust *child_load_trust(const struct node_settings *settings, struct error *error)
{
    struct trust *trust = trust_new(error);
    for (size_t i = 0; trust && i < settings->upstream_ca_count; i++) {
        if (!trust_add(trust, settings->upstream_cas[i].content, error)) {
            error_prefix(error, "%s", pem_file_name(settings->upstream_cas[i].path));
            trust_free(&trust);
        }
    }
    return trust;
}
