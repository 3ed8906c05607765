#include "proxy/exchange/reply.h"

bool reply_begin(struct channel *client, const struct http_head *request, const struct reply *reply)
{
    struct field fields[REPLY_FIELDS_MAX + 2] = {
        {SLICE("Cache-Control"), SLICE("no-store")},
        {SLICE("Content-Type"), slice_of(reply->type)},
    };
    bool bodiless = reply->status == 204 || reply->status == 304 ||
                    (request && slice_equal(request->method, SLICE("HEAD")));
    struct http_head head = {
        .status = reply->status,
        .phrase = slice_of(reply->phrase),
        .fields = fields,
        .field_count = reply->type ? 2 : 1,
        .body = bodiless             ? HTTP_BODY_NONE
                : reply->is_streamed ? HTTP_BODY_STREAMED
                                     : HTTP_BODY_SIZED,
        .length = reply->body.length,
        .ends_connection = reply->ends_connection,
    };
    for (size_t i = 0; i < REPLY_FIELDS_MAX && reply->fields[i].name.length; i++)
        fields[head.field_count++] = reply->fields[i];

    channel_send_head(client, &head);
    if (bodiless)
        channel_send_end(client, NULL);
    return !bodiless;
}

void reply_send(struct channel *client, const struct http_head *request, const struct reply *reply)
{
    if (!reply_begin(client, request, reply))
        return;
    channel_send_data(client, reply->body);
    channel_send_end(client, NULL);
}
