#pragma once

#include <string_view>

namespace lens::core {

// The files of report/html, joined. The report goes where `html_report_mark` is.
std::string_view html_page();

inline constexpr std::string_view html_report_mark = "<!-- report -->";

}  // namespace lens::core
