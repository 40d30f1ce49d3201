"""The searches that commands share: bisection, reduction, paired sampling and bug folders."""
