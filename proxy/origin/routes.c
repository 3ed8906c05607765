#include "proxy/origin/routes.h"

#include <errno.h>
#include <sys/socket.h>

#include "proxy/base/file.h"

/* Takes `[HOST]:[PORT]`, and the colon after it, off `text`. */
static bool take_pair(struct slice *text, struct host *host, uint16_t *port)
{
    size_t bracket = slice_starts_with(*text, SLICE("[")) ? slice_find_byte(*text, ']') : 0;
    size_t colon = bracket + slice_find_byte(slice_drop(*text, bracket), ':');
    if (colon >= text->length || (colon && !host_parse(slice_take(*text, colon), host)))
        return false;
    *text = slice_drop(*text, colon + 1);

    struct slice digits = slice_cut(text, ':');
    uint64_t number = 0;
    if (digits.length && (!slice_to_number(digits, UINT16_MAX, &number) || !number))
        return false;
    *port = (uint16_t)number;
    return true;
}

bool redirect_parse(struct slice text, struct redirect *redirect, struct error *error)
{
    *redirect = (struct redirect){0};
    struct slice rest = text;
    if (take_pair(&rest, &redirect->from_host, &redirect->from_port) &&
        take_pair(&rest, &redirect->to_host, &redirect->to_port) && !rest.length)
        return true;
    return error_set(error, "'%.*s' is not HOST:PORT:ADDR:PORT", SLICE_ARGS(text));
}

struct route routes_find(const struct routes *routes, const struct destination *destination)
{
    struct route route = {.host = destination->host, .port = destination->port};
    for (size_t i = 0; i < routes->redirect_count; i++) {
        const struct redirect *redirect = &routes->redirects[i];
        if ((redirect->from_host.name[0] && !host_equal(&redirect->from_host, &route.host)) ||
            (redirect->from_port && redirect->from_port != route.port))
            continue;
        route.chosen_by_operator = redirect->to_host.name[0] != '\0';
        if (route.chosen_by_operator)
            route.host = redirect->to_host;
        if (redirect->to_port)
            route.port = redirect->to_port;
        break;
    }
    return route;
}

/*
 * Only an address of this machine can be bound. If the probe fails, the address counts as local, so
 * that the dial is refused.
 */
static bool is_local(const struct ip *ip)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(&(struct endpoint){.ip = *ip}, &address);
    SCOPED(file_close) int probe = socket(address.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    return probe < 0 || bind(probe, (struct sockaddr *)&address, size) == 0 ||
           errno != EADDRNOTAVAIL;
}

static bool reaches(const struct endpoint *endpoint, const struct endpoint *listener)
{
    /* The kernel takes the unspecified address for loopback. */
    return listener->port == endpoint->port &&
           (ip_equal(&listener->ip, &endpoint->ip) || ip_is_unspecified(&endpoint->ip) ||
            (ip_is_unspecified(&listener->ip) && is_local(&endpoint->ip)));
}

bool routes_lead_back(const struct routes *routes, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < routes->listener_count; i++) {
        if (reaches(endpoint, &routes->listeners[i]))
            return true;
    }
    return false;
}

void closed_places_swap(struct closed_places *places, struct text_list *list)
{
    pthread_mutex_lock(&places->lock);
    struct text_list earlier = places->list;
    places->list = *list;
    *list = earlier;
    places->edition += !text_list_same(&places->list, &earlier);
    pthread_mutex_unlock(&places->lock);
}

bool routes_name_console(const struct routes *routes, const char *host)
{
    struct closed_places *consoles = routes->consoles;
    if (!consoles)
        return false;
    pthread_mutex_lock(&consoles->lock);
    bool is_named = text_list_has(&consoles->list, host);
    pthread_mutex_unlock(&consoles->lock);
    return is_named;
}

bool routes_lead_to_console(const struct routes *routes, const struct endpoint *endpoint)
{
    struct closed_places *consoles = routes->consoles;
    if (!consoles)
        return false;
    char address[IP_TEXT_SIZE];
    ip_format(&endpoint->ip, address);
    pthread_mutex_lock(&consoles->lock);
    bool is_reached = text_list_has(&consoles->list, address);
    for (size_t i = 0; !is_reached && i < consoles->list.count; i++) {
        struct endpoint listener;
        is_reached = endpoint_parse(slice_of(consoles->list.items[i]), &listener) &&
                     reaches(endpoint, &listener);
    }
    pthread_mutex_unlock(&consoles->lock);
    return is_reached;
}
