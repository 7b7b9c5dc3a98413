# Writes what cv.glmnet makes of seeded rows. Run it in this folder.
library(glmnet)
set.seed(2)
spelt <- function(values) paste(sprintf("%.10g", values), collapse = " ")
n <- 300
rows <- data.frame(
  x = round(rnorm(n), 2), z = round(rnorm(n, 50, 10), 1), u = round(runif(n), 2),
  g = sample(c("a", "b", "c", "d"), n, TRUE, c(10, 5, 3, 1)), w = round(runif(n, 0.5, 2), 1),
  t = round(runif(n, 1, 3), 1), fold = sample(0:4, n, TRUE)
)
eta <- with(rows, 0.8 * x + 0.03 * (z - 50) + 0.7 * (g == "b") - 0.5)
rows$event <- rbinom(n, 1, plogis(eta))
rows$count <- rpois(n, rows$t * exp(eta / 2))
rows$kind <- findInterval(eta + rlogis(n), c(-1, 0.5))
write.csv(rows, "search_rows.csv", row.names = FALSE, quote = FALSE)

x <- model.matrix(~ 0 + x + z + u + g, rows)
penalties <- 10^seq(0, -3, length.out = 7)
search <- function(family, mix, factors = rep(1, 7), columns = 1:7, standardize = FALSE) {
  y <- switch(family, binomial = rows$event, poisson = rows$count, multinomial = rows$kind)
  # glmnet rescales its factors to a mean of 1, which the penalties make up for.
  fit <- cv.glmnet(
    x[, columns], y, family = family, alpha = mix, lambda = penalties * mean(factors), weights = rows$w,
    offset = if (family == "poisson") log(rows$t), foldid = rows$fold + 1, standardize = standardize,
    penalty.factor = factors, control = list(thresh = 1e-16, maxit = 1e7)
  )
  best <- coef(fit, "lambda.min")
  best <- if (is.list(best)) unlist(lapply(best, as.numeric)) else as.numeric(best)
  chosen <- c(fit$lambda.min, fit$lambda.1se) / mean(factors)
  paste(spelt(fit$cvm), spelt(fit$cvsd), spelt(chosen), spelt(best), sep = "\t")
}
found <- c(
  "binomial 0" = search("binomial", 0), "binomial 0.5" = search("binomial", 0.5),
  "binomial 1" = search("binomial", 1), "poisson 0" = search("poisson", 0),
  "poisson 0.9" = search("poisson", 0.9), "multinomial 0" = search("multinomial", 0),
  "multinomial 0.5" = search("multinomial", 0.5),
  "binomial 0.5 factors" = search("binomial", 0.5, c(0, 3, 1, 0.5, 0.5, 0.5, 0.5)),
  "poisson 1 standardized" = search("poisson", 1, rep(1, 3), 1:3, TRUE)
)
writeLines(c(paste("# glmnet", packageVersion("glmnet")), paste(names(found), found, sep = "\t")), "searches.tsv")
