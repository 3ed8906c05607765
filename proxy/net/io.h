/* How a step of I/O went. */
#pragma once

enum io {
    IO_OK,
    IO_WAIT,   /* the owner will be woken */
    IO_CLOSED, /* the peer ended its data in good order */
    IO_FAILED, /* this includes TLS that ends with no close_notify */
};
