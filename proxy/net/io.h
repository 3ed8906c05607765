/* How a step of I/O went. */
#pragma once

enum io {
    IO_OK,
    IO_WAIT,   /* the owner will be woken */
    IO_CLOSED, /* the peer ended its data in good order */
    IO_FAILED, /* this includes a reset, and a client's TLS that ends with no close_notify */
};
