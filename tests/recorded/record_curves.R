# Writes what R makes of curves and of everyday functions. Run it in this folder.
library(splines)
set.seed(1)
spelt <- function(values) paste(sprintf("%.13g", values), collapse = " ")
heading <- paste("#", R.version.string)

# The last rows have no response, and most lie beyond the training range.
n <- 60
rows <- data.frame(
  x = c(round(rlnorm(n, 3, 0.6), 2), -10, 0, 21.5, 200),
  tied = c(sample(1:9, n, TRUE, c(2, 2, 2, 18, 2, 2, 2, 2, 2)), -1, 3.5, 4, 12),
  zeros = c(ifelse(runif(n) < 0.45, 0, round(rexp(n), 2)), -1, 0, 0.5, 20),
  year = c(sample(1990:2020, n, TRUE), 1985, 2000.5, 2020, 2030),
  g = rep(c("a", "b"), length.out = n + 4),
  w = round(runif(n + 4, 0.5, 2), 1)
)
rows$y <- c(round(with(rows[1:n, ], sin(x / 9) + sqrt(tied) + zeros + rnorm(n)), 3), rep(NA, 4))
write.csv(rows, "curve_rows.csv", row.names = FALSE, na = "", quote = FALSE)

qcut <- function(x, bins) {
  edges <- unique(quantile(x[1:n], seq_len(bins - 1) / bins))
  cut(x, c(-Inf, edges, Inf))
}
sides <- c(
  "ns(x, 4)", "ns(x, 1)", "ns(log(year), df = 2)", "ns(x, knots = c(30, 15))", "ns(x, 3) * g",
  "ns(tied, 5)", "ns(zeros, 4)", "bs(x, 5)", "bs(x)", "bs(x, df = 4, degree = 1)",
  "bs(x, knots = 20, degree = 2)", "bs(tied, 6)", "bs(zeros, 6)", "poly(x, 3)", "poly(year, 6)",
  "poly(tied, degree = 2) * g", "poly(x, 2, raw = TRUE)", "scale(x) + scale(tied)",
  "cut(x, c(-Inf, 15, 25, Inf))", "cut(tied, breaks = c(-5, 3, 4, 20)) + x", "qcut(x, 5)",
  "qcut(tied, 5)", "qcut(zeros, 5) * g"
)
fits <- vapply(sides, function(side) {
  fit <- lm(as.formula(paste("y ~", side)), rows, weights = w, subset = 1:n)
  if (grepl("^(ns|bs|poly|scale)", side))  # these learn from all rows that they are given
    fit <- lm(as.formula(paste("y ~", side)), rows[1:n, ], weights = w)
  scored <- rows
  if (grepl("^bs", side))  # R's goes on as a polynomial, and ours holds its end value
    for (name in c("x", "tied", "zeros"))
      scored[[name]] <- pmin(pmax(rows[[name]], min(rows[1:n, name])), max(rows[1:n, name]))
  paste(side, spelt(coef(fit)), spelt(suppressWarnings(predict(fit, scored))), sep = "\t")
}, "")
writeLines(c(heading, fits), "curves.tsv")

grid <- expand.grid(a = c(NA, -7, -2.5, -0.15, 0, 0.35, 0.5, 1, 1.5, 2.675, 1250), b = c(NA, -3, 0, 0.1, 2))
calls <- c(
  "pmin(a, b)", "pmax(a, b, 0.2)", "ifelse(a > 0, a, b)", "ifelse(b, a, NA)", "is.na(a)",
  "is.na(a + b)", "floor(a)", "ceiling(a)", "round(a)", "round(a, 1)", "round(a, digits = 2)",
  "round(a, -2)", "a %% b", "a %/% b", "-a %% 3 * 2", "2 * a %% 3^2", "a > 0 & b > 0", "a > 0 | b > 0",
  "!a > 0", "!a | b == 2 & a < 1", "a %in% c(-7, 0.5, 1L)", "!(a %in% 1)", "2^-b^2", "sin(pi * b)",
  "(a > 0) == TRUE"
)
values <- vapply(calls, function(call) paste(call, spelt(as.numeric(eval(parse(text = call), grid))), sep = "\t"), "")
writeLines(c(heading, paste("a", spelt(grid$a), sep = "\t"), paste("b", spelt(grid$b), sep = "\t"), values), "functions.tsv")
