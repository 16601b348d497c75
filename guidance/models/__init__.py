"""Shape and motion statistics: fitting, conditioning and regression. Nothing here knows which anatomy it holds."""
