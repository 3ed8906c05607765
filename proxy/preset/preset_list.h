#include "proxy/preset/preset.h" // FORWARD
