#include "proxy/admin/admin.h" // FORWARD
