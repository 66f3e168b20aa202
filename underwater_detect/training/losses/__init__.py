"""Detection, box regression, distillation and retention losses."""
