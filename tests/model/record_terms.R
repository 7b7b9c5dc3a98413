# Writes r_terms.tsv: what R's terms() makes of seeded random formulas. Run it in this folder.
set.seed(1)
draw <- function(depth) {
  if (depth == 0 || runif(1) < 0.15)
    return(sample(c("a", "b", "c", "x", "z", "0", "1"), 1, prob = c(4, 4, 4, 4, 4, 1, 1)))
  part <- function() sprintf(if (runif(1) < 0.4) "(%s)" else "%s", draw(depth - 1))
  sign <- sample(c("+", "-", "*", ":", "/", "%in%", "^", "sign"), 1, prob = c(8, 3, 4, 3, 2, 2, 1, 1))
  if (sign == "^") return(sprintf("(%s)^%d", draw(depth - 1), sample(2:4, 1)))
  if (sign == "sign") return(paste0(sample(c("-", "+"), 1), part()))
  paste(part(), sign, part())
}
chosen <- c("x %in% a", "(x + z - 1)", "x + (0 + z)", "a * (b - 1)", "a - -b", "(a + 1) * b")
sides <- unique(c(chosen, replicate(700, draw(sample(1:4, 1)))))
lines <- vapply(sides, function(side) {
  found <- terms(as.formula(paste("y ~", side)))
  paste(side, attr(found, "intercept"), paste(attr(found, "term.labels"), collapse = " "), sep = "\t")
}, "")
writeLines(c(paste("#", R.version.string), lines), "r_terms.tsv")
