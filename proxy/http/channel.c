#include "proxy/http/channel.h"

struct http_limits http_limits_of(enum http_peer peer)
{
    static const struct http_limits limits[] = {
        [HTTP_CLIENT] = {HTTP_HEAD_MAX, HTTP_FIELDS_MAX,
                         "the fields are longer than 64 KiB, or more than 256"},
        [HTTP_ORIGIN] = {HTTP_RESPONSE_HEAD_MAX, HTTP_RESPONSE_FIELDS_MAX,
                         "the fields are longer than 300 KiB, or more than 5,000"},
    };
    return limits[peer];
}

void channel_set_owner(struct channel *channel, struct task *owner)
{
    channel->methods->set_owner(channel, owner);
}

struct channel_event channel_peek(struct channel *channel)
{
    return channel->methods->peek(channel);
}

void channel_take_head(struct channel *channel)
{
    channel->methods->take(channel, 0);
}

void channel_take_data(struct channel *channel, size_t size)
{
    if (size)
        channel->methods->take(channel, size);
}

bool channel_has_credit(struct channel *channel)
{
    return channel->methods->has_credit(channel);
}

bool channel_is_flushed(struct channel *channel)
{
    return channel->methods->is_flushed(channel);
}

bool channel_is_gone(struct channel *channel)
{
    return channel->methods->is_gone(channel);
}

bool channel_left_with_all(struct channel *channel)
{
    return channel->methods->left_with_all(channel);
}

void channel_send_head(struct channel *channel, const struct http_head *head)
{
    channel->methods->send_head(channel, head);
}

void channel_send_data(struct channel *channel, struct slice data)
{
    if (data.length)
        channel->methods->send_data(channel, data);
}

void channel_send_end(struct channel *channel, const struct http_head *trailers)
{
    channel->methods->send_end(channel, trailers);
}

bool channel_upgrade(struct channel *channel)
{
    return channel->methods->upgrade && channel->methods->upgrade(channel);
}

void channel_close(struct channel **channel)
{
    if (*channel)
        (*channel)->methods->close(*channel);
    *channel = NULL;
}
