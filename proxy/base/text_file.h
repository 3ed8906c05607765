#include "proxy/base/file.h" // FORWARD
