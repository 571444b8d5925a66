/* reference_page.h: holds a page of docs/reference/ to a table in the code. */
#pragma once

#include "core/base/buffer.h"

/* Fails unless the page lists exactly these names, which are separated by spaces. A page lists a name by quoting it in
 * the first column of a table with that heading. A last part `NAME` or `N` of a listed name stands for nothing. */
void expect_page_lists(const char *page, const char *heading, struct bytes names);
