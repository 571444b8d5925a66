/* Stands in for the console in a build without Node.js. */
#include "mgmt/console/console.h"

static const uint8_t notice[] = "This broker was built without its web console, which needs Node.js and npm.\n"
                                "Install them and build again to get it. The HTTP API under api/ works as usual.\n";

const struct console_file console_files[] = {
    {"index.html", "text/plain; charset=utf-8", "\"absent\"", {notice, sizeof notice - 1}},
    {0},
};
