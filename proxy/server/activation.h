#include "proxy/server/server.h" // FORWARD
#define activation_count listener_inherited_count // FORWARD
#define activation_adopt(count, options, error) listener_inherit(count, (options)->listeners, &(options)->listener_count, SERVER_LISTENERS_MAX, error) // FORWARD
